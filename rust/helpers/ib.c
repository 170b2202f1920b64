// SPDX-License-Identifier: GPL-2.0

#ifdef CONFIG_INFINIBAND_DMABUF_CPU

#include <rdma/ib_verbs.h>

/* This keeps struct ib_device, and all that it refers to, out of the bindings. */
__rust_helper struct device *rust_helper_ib_device_dev(struct ib_device *ibdev)
{
	return &ibdev->dev;
}

#endif /* CONFIG_INFINIBAND_DMABUF_CPU */
