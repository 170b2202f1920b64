// SPDX-License-Identifier: GPL-2.0
/*
 * The symbols that the Rust dma-buf importer exports. Rust code in a module has
 * no way to do that by itself.
 */

#include <linux/export.h>
#include <linux/module.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_umem_cpu.h>

MODULE_IMPORT_NS("DMA_BUF");

EXPORT_SYMBOL_GPL(ib_umem_cpu_get);
EXPORT_SYMBOL_GPL(ib_umem_cpu_map);
EXPORT_SYMBOL_GPL(ib_umem_cpu_read);
EXPORT_SYMBOL_GPL(ib_umem_cpu_write);
EXPORT_SYMBOL_GPL(ib_umem_cpu_do_atomic);
EXPORT_SYMBOL_GPL(ib_umem_cpu_serve);
EXPORT_SYMBOL_GPL(ib_umem_cpu_release);

#ifdef CONFIG_INFINIBAND_DMABUF_DMA_RUST
EXPORT_SYMBOL(ib_umem_dmabuf_get);
EXPORT_SYMBOL(ib_umem_dmabuf_get_pinned);
EXPORT_SYMBOL(ib_umem_dmabuf_get_pinned_with_dma_device);
EXPORT_SYMBOL(ib_umem_dmabuf_get_pinned_revocable_and_lock);
EXPORT_SYMBOL(ib_umem_dmabuf_set_revoke_locked);
EXPORT_SYMBOL(ib_umem_dmabuf_map_pages);
EXPORT_SYMBOL(ib_umem_dmabuf_unmap_pages);
EXPORT_SYMBOL(ib_umem_dmabuf_revoke);
EXPORT_SYMBOL(ib_umem_dmabuf_revoke_lock);
EXPORT_SYMBOL(ib_umem_dmabuf_revoke_unlock);
#endif
