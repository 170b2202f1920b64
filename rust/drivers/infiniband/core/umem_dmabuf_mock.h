/* SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause */

#ifndef UMEM_DMABUF_MOCK_H
#define UMEM_DMABUF_MOCK_H

#include <linux/dma-buf.h>
#include <linux/dma-resv.h>

struct ib_device;
struct kunit;

struct mock_segment {
	dma_addr_t address;
	unsigned int len;
};

/* A dma-buf with made-up DMA addresses. It is freed when the test ends. */
struct mock {
	struct kunit *test;
	struct ib_device *ibdev;
	/* a device that is not the dma_device of @ibdev */
	struct device *other;
	struct dma_buf *dmabuf;
	int fd;

	const struct mock_segment *segments;
	unsigned int count;
	/* what the moves so far have added to every address */
	dma_addr_t shift;
	struct sg_table watched;

	/* how the exporter behaves */
	int attach_error, pin_error, map_error;
	bool move_on_pin, move_on_map;

	/* what the importer holds */
	int attachments, pins, maps;

	/* for the test's revoke callback */
	int revokes, maps_at_revoke;
};

int mock_test_init(struct kunit *test);
struct mock *mock_new(struct kunit *test, const struct mock_segment *segments,
		      unsigned int count);
dma_addr_t mock_address(struct mock *mock, u64 offset);
void mock_invalidate(struct mock *mock);
void mock_move(struct mock *mock);
void mock_watch(struct mock *mock, struct sg_table *sgt);
void mock_expect_idle(struct mock *mock);
struct dma_fence *mock_add_fence(struct mock *mock, enum dma_resv_usage usage,
				 unsigned long delay);

#endif /* UMEM_DMABUF_MOCK_H */
