// SPDX-License-Identifier: GPL-2.0

#include <linux/dma-buf.h>

__rust_helper void rust_helper_get_dma_buf(struct dma_buf *dmabuf)
{
	get_dma_buf(dmabuf);
}

__rust_helper bool
rust_helper_dma_buf_attach_cpu_only(const struct dma_buf_attachment *attach)
{
	return dma_buf_attach_cpu_only(attach);
}
