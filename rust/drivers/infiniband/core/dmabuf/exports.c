// SPDX-License-Identifier: GPL-2.0
/*
 * The symbols that the Rust dma-buf importer exports. Rust code in a module has
 * no way to do that by itself.
 */

#include <linux/export.h>
#include <linux/module.h>
#include <rdma/ib_umem_cpu.h>

MODULE_IMPORT_NS("DMA_BUF");

EXPORT_SYMBOL_GPL(ib_umem_cpu_get);
EXPORT_SYMBOL_GPL(ib_umem_cpu_read);
EXPORT_SYMBOL_GPL(ib_umem_cpu_write);
EXPORT_SYMBOL_GPL(ib_umem_cpu_do_atomic);
EXPORT_SYMBOL_GPL(ib_umem_cpu_revoke);
EXPORT_SYMBOL_GPL(ib_umem_cpu_release);
