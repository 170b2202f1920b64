// SPDX-License-Identifier: GPL-2.0

#ifdef CONFIG_INFINIBAND_USER_MEM

#include <linux/scatterlist.h>
#include <rdma/ib_verbs.h>

__rust_helper bool rust_helper_ib_access_writable(int access_flags)
{
	return ib_access_writable(access_flags);
}

__rust_helper void rust_helper_sg_set_dma(struct scatterlist *sg,
					  dma_addr_t address, unsigned int len)
{
	sg_dma_address(sg) = address;
	sg_dma_len(sg) = len;
}

#endif /* CONFIG_INFINIBAND_USER_MEM */
