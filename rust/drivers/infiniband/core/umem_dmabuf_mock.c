// SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
/*
 * The exporter of the ib_umem_dmabuf tests.
 */

#include <kunit/device.h>
#include <kunit/test.h>
#include <linux/fdtable.h>
#include <linux/file.h>
#include <linux/sizes.h>
#include <rdma/ib_verbs.h>

#include "umem_dmabuf_mock.h"

/* What the mocks of one test share. The importer only reads dma_device. */
struct mock_devices {
	struct ib_device ibdev;
	struct device *other;
};

int mock_test_init(struct kunit *test)
{
	struct mock_devices *devices;

	devices = kunit_kzalloc(test, sizeof(*devices), GFP_KERNEL);
	if (!devices)
		return -ENOMEM;

	test->priv = devices;
	devices->ibdev.dma_device = kunit_device_register(test, "umem-nic");
	devices->other = kunit_device_register(test, "umem-other");
	return PTR_ERR_OR_ZERO(devices->ibdev.dma_device) ?:
	       PTR_ERR_OR_ZERO(devices->other);
}

static void move_locked(struct mock *mock)
{
	dma_buf_invalidate_mappings(mock->dmabuf);
	mock->shift += SZ_16M;
}

static int mock_attach(struct dma_buf *dmabuf, struct dma_buf_attachment *attach)
{
	struct mock *mock = dmabuf->priv;

	mock->attachments += !mock->attach_error;
	return mock->attach_error;
}

static void mock_detach(struct dma_buf *dmabuf, struct dma_buf_attachment *attach)
{
	struct mock *mock = dmabuf->priv;

	mock->attachments--;
}

static int mock_pin(struct dma_buf_attachment *attach)
{
	struct mock *mock = attach->dmabuf->priv;

	if (mock->move_on_pin)
		move_locked(mock);
	mock->pins += !mock->pin_error;
	return mock->pin_error;
}

static void mock_unpin(struct dma_buf_attachment *attach)
{
	struct mock *mock = attach->dmabuf->priv;

	KUNIT_EXPECT_EQ_MSG(mock->test, mock->maps, 0, "unpinned while mapped");
	mock->pins--;
}

static struct sg_table *mock_map(struct dma_buf_attachment *attach,
				 enum dma_data_direction dir)
{
	struct mock *mock = attach->dmabuf->priv;
	struct scatterlist *sg;
	struct sg_table *sgt;
	int i;

	KUNIT_EXPECT_EQ(mock->test, dir, DMA_BIDIRECTIONAL);
	if (mock->map_error)
		return ERR_PTR(mock->map_error);
	if (mock->move_on_map)
		move_locked(mock);

	sgt = kzalloc_obj(*sgt);
	if (!sgt || sg_alloc_table(sgt, mock->count, GFP_KERNEL)) {
		kfree(sgt);
		return ERR_PTR(-ENOMEM);
	}

	for_each_sgtable_dma_sg(sgt, sg, i) {
		sg_dma_address(sg) = mock->segments[i].address + mock->shift;
		sg_dma_len(sg) = mock->segments[i].len;
	}
	mock->maps++;
	return sgt;
}

static void check_and_free(struct mock *mock, struct sg_table *sgt)
{
	struct scatterlist *sg;
	int i;

	for_each_sg(sgt->sgl, sg, mock->count, i) {
		KUNIT_EXPECT_EQ(mock->test, sg_dma_address(sg),
				mock->segments[i].address + mock->shift);
		KUNIT_EXPECT_EQ(mock->test, sg_dma_len(sg), mock->segments[i].len);
	}
	sg_free_table(sgt);
}

static void mock_unmap(struct dma_buf_attachment *attach, struct sg_table *sgt,
		       enum dma_data_direction dir)
{
	struct mock *mock = attach->dmabuf->priv;

	if (mock->watched.sgl)
		check_and_free(mock, &mock->watched);
	check_and_free(mock, sgt);
	kfree(sgt);
	mock->maps--;
}

/*
 * With CONFIG_DMABUF_DEBUG the importer trims a copy of the list, which the
 * core frees unseen. Take the entries of that copy over, so that the next unmap
 * can check that they were restored.
 */
void mock_watch(struct mock *mock, struct sg_table *sgt)
{
	if (IS_ENABLED(CONFIG_DMABUF_DEBUG)) {
		mock->watched = *sgt;
		sgt->orig_nents = 0;
	}
}

static void mock_release(struct dma_buf *dmabuf)
{
}

static const struct dma_buf_ops mock_ops = {
	.attach = mock_attach,
	.detach = mock_detach,
	.pin = mock_pin,
	.unpin = mock_unpin,
	.map_dma_buf = mock_map,
	.unmap_dma_buf = mock_unmap,
	.release = mock_release,
};

static void mock_close(void *data)
{
	struct mock *mock = data;

	close_fd(mock->fd);
	flush_delayed_fput();
}

struct mock *mock_new(struct kunit *test, const struct mock_segment *segments,
		      unsigned int count)
{
	struct mock *mock = kunit_kzalloc(test, sizeof(*mock), GFP_KERNEL);
	struct mock_devices *devices = test->priv;
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	unsigned int i;

	KUNIT_ASSERT_NOT_NULL(test, mock);
	mock->test = test;
	mock->ibdev = &devices->ibdev;
	mock->other = devices->other;
	mock->segments = segments;
	mock->count = count;

	info.ops = &mock_ops;
	info.flags = O_RDWR;
	info.priv = mock;
	for (i = 0; i < count; i++)
		info.size += segments[i].len;

	mock->dmabuf = dma_buf_export(&info);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, mock->dmabuf);
	mock->fd = dma_buf_fd(mock->dmabuf, O_CLOEXEC);
	if (mock->fd < 0)
		dma_buf_put(mock->dmabuf);
	KUNIT_ASSERT_GE(test, mock->fd, 0);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, mock_close, mock), 0);
	return mock;
}

dma_addr_t mock_address(struct mock *mock, u64 offset)
{
	unsigned int i;

	for (i = 0; i < mock->count; i++) {
		if (offset < mock->segments[i].len)
			return mock->segments[i].address + mock->shift + offset;
		offset -= mock->segments[i].len;
	}
	return DMA_MAPPING_ERROR;
}

void mock_invalidate(struct mock *mock)
{
	dma_resv_lock(mock->dmabuf->resv, NULL);
	dma_buf_invalidate_mappings(mock->dmabuf);
	dma_resv_unlock(mock->dmabuf->resv);
}

void mock_move(struct mock *mock)
{
	dma_resv_lock(mock->dmabuf->resv, NULL);
	move_locked(mock);
	dma_resv_unlock(mock->dmabuf->resv);
}

void mock_expect_idle(struct mock *mock)
{
	KUNIT_EXPECT_EQ(mock->test, mock->attachments, 0);
	KUNIT_EXPECT_EQ(mock->test, mock->pins, 0);
	KUNIT_EXPECT_EQ(mock->test, mock->maps, 0);
	KUNIT_EXPECT_EQ(mock->test, file_count(mock->dmabuf->file), 1);
	KUNIT_EXPECT_FALSE(mock->test, dma_resv_is_locked(mock->dmabuf->resv));
}

struct mock_fence {
	/* first, because the core frees the fence with kfree_rcu() */
	struct dma_fence base;
	struct delayed_work signal;
};

static const char *mock_fence_name(struct dma_fence *fence)
{
	return "mock";
}

static const struct dma_fence_ops mock_fence_ops = {
	.get_driver_name = mock_fence_name,
	.get_timeline_name = mock_fence_name,
};

static void mock_fence_signal(struct work_struct *work)
{
	dma_fence_signal(&container_of(work, struct mock_fence, signal.work)->base);
}

static void mock_fence_put(void *data)
{
	struct mock_fence *fence = data;

	flush_delayed_work(&fence->signal);
	dma_fence_put(&fence->base);
}

/* Adds a fence that signals after @delay jiffies, or when the test ends. */
struct dma_fence *mock_add_fence(struct mock *mock, enum dma_resv_usage usage,
				 unsigned long delay)
{
	struct mock_fence *fence = kzalloc_obj(*fence);
	struct dma_resv *resv = mock->dmabuf->resv;
	struct kunit *test = mock->test;
	int err;

	KUNIT_ASSERT_NOT_NULL(test, fence);
	dma_fence_init(&fence->base, &mock_fence_ops, NULL,
		       dma_fence_context_alloc(1), 1);
	INIT_DELAYED_WORK(&fence->signal, mock_fence_signal);
	schedule_delayed_work(&fence->signal, delay);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, mock_fence_put, fence), 0);

	dma_resv_lock(resv, NULL);
	err = dma_resv_reserve_fences(resv, 1);
	if (!err)
		dma_resv_add_fence(resv, &fence->base, usage);
	dma_resv_unlock(resv);
	KUNIT_ASSERT_EQ(test, err, 0);
	return &fence->base;
}
