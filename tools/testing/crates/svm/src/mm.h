/* SPDX-License-Identifier: GPL-2.0 */

#include <linux/ioctl.h>
#include <linux/types.h>
#include <linux/userfaultfd.h>

/* The kernel does not install mm/gup_test.h, which specifies these. */
struct pin_longterm_test {
	__u64 addr;
	__u64 size;
	__u32 flags;
};

/* bindgen evaluates enumerators, but not macros that have casts or call other macros. */
enum {
	MM_PIN_START = _IOW('g', 7, struct pin_longterm_test),
	MM_PIN_READ = _IOW('g', 9, __u64),
	MM_PIN_FOR_WRITING = 1,

	MM_UFFD_VERSION = UFFD_API,
	MM_UFFD_API = UFFDIO_API,
	MM_UFFD_REGISTER = UFFDIO_REGISTER,
	MM_UFFD_COPY = UFFDIO_COPY,
	MM_UFFD_WRITEPROTECT = UFFDIO_WRITEPROTECT,
	MM_UFFD_WATCH = UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_WP,
	MM_UFFD_PROTECT = UFFDIO_WRITEPROTECT_MODE_WP,
	MM_UFFD_PROTECTED = UFFD_PAGEFAULT_FLAG_WP,
};
