/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * Interface of /dev/edu_dmabuf, which has QEMU's "edu" device do DMA to and
 * from a dma-buf or the memory of a process, as an RDMA NIC would.
 *
 * The device must have dma_mask=0xffffffffffffffff, or it truncates addresses.
 *
 * Opening it takes CAP_SYS_RAWIO, and gives EBUSY while it is open. Once the
 * device is unbound, every ioctl but STATUS gives ENODEV.
 */

#ifndef _UAPI_MISC_EDU_DMABUF_H
#define _UAPI_MISC_EDU_DMABUF_H

#include <linux/ioctl.h>
#include <linux/types.h>

/* The buffer may move, and is mapped again by the next transfer. */
#define EDU_DMABUF_MODE_DYNAMIC		0
/* The buffer is pinned and mapped at once, and cannot be revoked. */
#define EDU_DMABUF_MODE_PINNED		1
/* The same, but an invalidation ends the region for good. */
#define EDU_DMABUF_MODE_REVOCABLE	2

/**
 * struct edu_dmabuf_import - choose the region, until the file is closed
 * @fd: the dma-buf, open for writing
 * @mode: EDU_DMABUF_MODE_*
 * @offset: where the region starts in the buffer
 * @size: its length
 *
 * EBUSY means that there is a region already.
 */
struct edu_dmabuf_import {
	__s32 fd;
	__u32 mode;
	__u64 offset;
	__u64 size;
};

/**
 * struct edu_dmabuf_register - choose an on-demand region instead
 * @address: where the region starts in the calling process, at any alignment
 * @size: its length
 *
 * The range need not be mapped, and nothing is pinned. A transfer faults in the
 * pages that the device has not mapped, and gives EFAULT if the process could
 * not make that access. A change to the range waits for a transfer in flight.
 *
 * EDU_DMABUF_IOCTL_SNAPSHOT maps the pages that the device can use as they are,
 * and faults none. It gives ENXIO unless there is such a region.
 *
 * EBUSY means that there is a region already, and EOPNOTSUPP that the device
 * cannot reach all system memory without bounce buffers.
 */
struct edu_dmabuf_register {
	__u64 address;
	__u64 size;
};

#define EDU_DMABUF_MAX_SIZE		4096
#define EDU_DMABUF_MAX_DELAY_MS		5000

/* The device writes @data to the region. Otherwise it reads the region. */
#define EDU_DMABUF_WRITE		(1 << 0)
/* The device uses @address as it is, and the region is left alone. */
#define EDU_DMABUF_RAW			(1 << 1)

/**
 * struct edu_dmabuf_transfer - do DMA, and wait until it is over
 * @flags: EDU_DMABUF_WRITE and EDU_DMABUF_RAW
 * @size: bytes, from 1 to EDU_DMABUF_MAX_SIZE
 * @offset: the first byte, counted from the start of the region
 * @data: the address of @size bytes of the caller
 * @address: set to the DMA address of the first byte, unless it is an input
 * @delay_ms: how long the transfer is in flight before the device starts
 * @reserved: must be 0
 *
 * ENXIO means that there is no region, and ENODEV that it is revoked. The device
 * reports no errors, so DMA that an IOMMU blocks counts as a success.
 */
struct edu_dmabuf_transfer {
	__u32 flags;
	__u32 size;
	__u64 offset;
	__u64 data;
	__u64 address;
	__u32 delay_ms;
	__u32 reserved;
};

/**
 * struct edu_dmabuf_status - what has happened to the region
 * @invalidations: how often the region was told to stop its DMA
 * @in_flight: 1 during a transfer that uses the region, and 0 otherwise
 */
struct edu_dmabuf_status {
	__u32 invalidations;
	__u32 in_flight;
};

/* An enum, so that the Rust bindings have the values too. */
enum {
	EDU_DMABUF_IOCTL_IMPORT		= _IOW(0xBB, 0x40, struct edu_dmabuf_import),
	EDU_DMABUF_IOCTL_TRANSFER	= _IOWR(0xBB, 0x41, struct edu_dmabuf_transfer),
	EDU_DMABUF_IOCTL_STATUS		= _IOR(0xBB, 0x42, struct edu_dmabuf_status),
	EDU_DMABUF_IOCTL_REGISTER	= _IOW(0xBB, 0x43, struct edu_dmabuf_register),
	EDU_DMABUF_IOCTL_SNAPSHOT	= _IO(0xBB, 0x44),
};

#endif /* _UAPI_MISC_EDU_DMABUF_H */
