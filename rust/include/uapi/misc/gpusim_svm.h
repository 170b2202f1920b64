/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * Shared virtual memory of gpusim: ordinary memory that migrates to VRAM.
 *
 * These are ioctls of /dev/gpusimN, and give ENOTTY without CONFIG_GPUSIM_SVM.
 * Addresses are those of the calling process. A page in VRAM stays there until
 * the CPU touches it, it is migrated back, VRAM runs short or the device is
 * unbound. Closing the file does not move it.
 *
 * Every ioctl may fail with:
 *
 * EFAULT	the argument cannot be read or written
 * EINVAL	an unknown flag or value, a reserved field that is not 0, or a
 *		range that wraps
 * ENODEV	the device was unbound
 * ENOMEM	memory is short
 * EINTR	a signal arrived
 *
 * One that fails may have done the start of its range. INFO never gives ENODEV.
 */

#ifndef _UAPI_MISC_GPUSIM_SVM_H
#define _UAPI_MISC_GPUSIM_SVM_H

#include "gpusim.h"

/**
 * struct gpusim_svm_info - the counters of a device, in pages, all outputs
 * @resident: pages that are in VRAM now
 * @to_vram: pages that have migrated to VRAM
 * @to_system: pages that have migrated back, for whatever reason
 * @evicted: those of @to_system that left for pressure or unbind
 * @reserved: set to 0
 */
struct gpusim_svm_info {
	__u64 resident;
	__u64 to_vram;
	__u64 to_system;
	__u64 evicted;
	__u64 reserved[4];
};

/* Decline peer access to these pages, so that a peer has to migrate them. */
#define GPUSIM_SVM_NO_PEER		(1 << 0)

/**
 * struct gpusim_svm_migrate - migrate a range of private anonymous memory
 * @address: the first page
 * @size: bytes; a multiple of the page size
 * @placement: GPUSIM_PLACEMENT_VRAM or GPUSIM_PLACEMENT_SYSTEM
 * @flags: GPUSIM_SVM_*; 0 for GPUSIM_PLACEMENT_SYSTEM
 * @migrated: output; the pages that moved
 *
 * Pages that are there already stay as they are, and so do pages that cannot
 * move at present: those that are pinned, swapped out, merged by KSM or on
 * another device. Huge pages are split. Pages and buffers compete for VRAM, and
 * what entered it first is evicted first, even the start of this range. Room is
 * made before the range is looked at.
 *
 * EFAULT means that part of the range is not mapped, EINVAL that it is not
 * private and anonymous, and ENOMEM that no room can be made.
 */
struct gpusim_svm_migrate {
	__u64 address;
	__u64 size;
	__u32 placement;
	__u32 flags;
	__u64 migrated;
};

/**
 * struct gpusim_svm_query - report where each page of a range is
 * @address: the first page
 * @size: bytes; a multiple of the page size
 * @placements: pointer to the output, one __u8 for each page
 *
 * This moves nothing. GPUSIM_PLACEMENT_NONE stands for a page that is absent,
 * unreadable, migrating or on another device.
 */
struct gpusim_svm_query {
	__u64 address;
	__u64 size;
	__u64 placements;
};

/**
 * struct gpusim_svm_fill - have the GPU fill a range
 * @address: the first byte, at any alignment
 * @size: bytes, at any alignment
 * @value: as in &struct gpusim_fill, with the address space as the buffer
 * @step: the difference from each word to the next
 *
 * FILL and CHECKSUM reach each page where it is, in VRAM or in system memory.
 * The exception is a write to a page that is mapped read-only, as after fork()
 * or mprotect(): that one returns to system memory. They give EFAULT for a range
 * that lacks the permission, or whose pages are not anonymous once faulted in.
 * Protection keys are ignored.
 */
struct gpusim_svm_fill {
	__u64 address;
	__u64 size;
	__u64 value;
	__u64 step;
};

/**
 * struct gpusim_svm_checksum - have the GPU hash a range
 * @address: the first byte
 * @size: bytes
 * @checksum: output; the 64-bit FNV-1a hash of the range
 */
struct gpusim_svm_checksum {
	__u64 address;
	__u64 size;
	__u64 checksum;
};

enum {
	GPUSIM_IOCTL_SVM_INFO	  = _IOR(GPUSIM_IOCTL_TYPE, 0x20, struct gpusim_svm_info),
	GPUSIM_IOCTL_SVM_MIGRATE  = _IOWR(GPUSIM_IOCTL_TYPE, 0x21, struct gpusim_svm_migrate),
	GPUSIM_IOCTL_SVM_QUERY	  = _IOW(GPUSIM_IOCTL_TYPE, 0x22, struct gpusim_svm_query),
	GPUSIM_IOCTL_SVM_FILL	  = _IOW(GPUSIM_IOCTL_TYPE, 0x23, struct gpusim_svm_fill),
	GPUSIM_IOCTL_SVM_CHECKSUM = _IOWR(GPUSIM_IOCTL_TYPE, 0x24, struct gpusim_svm_checksum),
};

#endif /* _UAPI_MISC_GPUSIM_SVM_H */
