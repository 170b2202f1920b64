// SPDX-License-Identifier: GPL-2.0 OR MIT

#include <kunit/device.h>
#include <kunit/test.h>

#include <linux/dma-buf.h>
#include <linux/file.h>
#include <linux/ioport.h>
#include <linux/suspend.h>

#include <drm/ttm/ttm_bo.h>
#include <drm/ttm/ttm_placement.h>
#include <drm/ttm/ttm_range_manager.h>
#include <drm/ttm/ttm_tt.h>

#define BO_PAGES	8
#define BO_SIZE		(BO_PAGES * PAGE_SIZE)
/* In VRAM, there is a gap of one page in front of this page of the object. */
#define GAP_PAGE	3

/* An importer with room for one mapping, on a dma-buf of its own. */
struct importer {
	struct dma_buf_attachment *attach;
	struct dma_buf_cpu_mapping mapping;
	bool mapped;
};

struct rig {
	struct drm_vma_offset_manager vma_manager;
	struct ttm_device bdev;
	struct ttm_buffer_object bo;
	/* Addresses that nothing else uses. They are mapped, but never touched. */
	struct resource vram;
	struct importer importers[2];
};

static struct ttm_tt *rig_tt_create(struct ttm_buffer_object *bo, u32 page_flags)
{
	struct ttm_tt *tt = kzalloc_obj(*tt);

	/* As for a driver that has a shrinker. */
	page_flags |= TTM_TT_FLAG_EXTERNAL | TTM_TT_FLAG_EXTERNAL_MAPPABLE;
	if (!tt || ttm_tt_init(tt, bo, page_flags, ttm_cached, 0)) {
		kfree(tt);
		return NULL;
	}

	return tt;
}

static void rig_tt_destroy(struct ttm_device *bdev, struct ttm_tt *tt)
{
	ttm_tt_fini(tt);
	kfree(tt);
}

static int rig_move(struct ttm_buffer_object *bo, bool evict,
		    struct ttm_operation_ctx *ctx, struct ttm_resource *new_mem,
		    struct ttm_place *hop)
{
	ttm_bo_move_null(bo, new_mem);
	return 0;
}

static int rig_io_mem_reserve(struct ttm_device *bdev, struct ttm_resource *mem)
{
	if (mem->mem_type == TTM_PL_VRAM) {
		mem->bus.offset = container_of(bdev, struct rig, bdev)->vram.start;
		mem->bus.is_iomem = true;
		mem->bus.caching = ttm_uncached;
	}

	return 0;
}

static unsigned long rig_io_mem_pfn(struct ttm_buffer_object *bo, unsigned long page)
{
	return PHYS_PFN(bo->resource->bus.offset) + page + (page >= GAP_PAGE);
}

static const struct ttm_device_funcs rig_funcs = {
	.ttm_tt_create = rig_tt_create,
	.ttm_tt_destroy = rig_tt_destroy,
	.eviction_valuable = ttm_bo_eviction_valuable,
	.move = rig_move,
	.io_mem_reserve = rig_io_mem_reserve,
	.io_mem_pfn = rig_io_mem_pfn,
};

static void rig_bo_destroy(struct ttm_buffer_object *bo)
{
}

static struct sg_table *rig_map_dma_buf(struct dma_buf_attachment *attach,
					enum dma_data_direction dir)
{
	return ERR_PTR(-EOPNOTSUPP);
}

static void rig_unmap_dma_buf(struct dma_buf_attachment *attach,
			      struct sg_table *sgt, enum dma_data_direction dir)
{
}

static void rig_release(struct dma_buf *dmabuf)
{
}

static int rig_map_cpu(struct dma_buf_attachment *attach, size_t offset,
		       struct dma_buf_cpu_mapping *mapping)
{
	return ttm_bo_map_cpu(attach->dmabuf->priv, attach, offset, mapping);
}

static void rig_unmap_cpu(struct dma_buf_attachment *attach,
			  struct dma_buf_cpu_mapping *mapping)
{
	ttm_bo_unmap_cpu(attach->dmabuf->priv, attach, mapping);
}

static const struct dma_buf_ops rig_dmabuf_ops = {
	.map_dma_buf = rig_map_dma_buf,
	.unmap_dma_buf = rig_unmap_dma_buf,
	.release = rig_release,
	.map_cpu = rig_map_cpu,
	.unmap_cpu = rig_unmap_cpu,
};

static void importer_unmap(struct dma_buf_attachment *attach)
{
	struct importer *importer = attach->importer_priv;

	if (importer->mapped)
		dma_buf_unmap_cpu(attach, &importer->mapping);
	importer->mapped = false;
}

static const struct dma_buf_attach_ops importer_ops = {
	.cpu_only = true,
	.invalidate_mappings = importer_unmap,
};

static int importer_map(struct importer *importer, pgoff_t page)
{
	int ret;

	importer_unmap(importer->attach);
	ret = dma_buf_map_cpu(importer->attach, page << PAGE_SHIFT, &importer->mapping);
	importer->mapped = !ret;

	return ret;
}

static void importer_detach(void *data)
{
	struct importer *importer = data;
	struct dma_buf *dmabuf = importer->attach->dmabuf;

	dma_resv_lock(dmabuf->resv, NULL);
	importer_unmap(importer->attach);
	dma_resv_unlock(dmabuf->resv);
	dma_buf_detach(dmabuf, importer->attach);
}

static void dmabuf_put(void *dmabuf)
{
	dma_buf_put(dmabuf);
	flush_delayed_fput();
}

static void rig_device_fini(void *data)
{
	struct rig *rig = data;

	ttm_range_man_fini(&rig->bdev, TTM_PL_VRAM);
	ttm_device_fini(&rig->bdev);
	drm_vma_offset_manager_destroy(&rig->vma_manager);
	dma_resv_fini(&rig->bo.base._resv);
}

KUNIT_DEFINE_ACTION_WRAPPER(rig_bo_fini, ttm_bo_fini, struct ttm_buffer_object *);
KUNIT_DEFINE_ACTION_WRAPPER(rig_vram_release, release_resource, struct resource *);

static void rig_attach(struct kunit *test, struct rig *rig, struct device *dev,
		       struct importer *importer)
{
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *dmabuf;

	info.ops = &rig_dmabuf_ops;
	info.size = BO_SIZE;
	info.flags = O_RDWR;
	info.resv = rig->bo.base.resv;
	info.priv = &rig->bo;
	dmabuf = dma_buf_export(&info);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, dmabuf);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, dmabuf_put, dmabuf), 0);

	importer->attach = dma_buf_dynamic_attach(dmabuf, dev, &importer_ops, importer);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, importer->attach);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, importer_detach, importer), 0);
}

/* Makes an object in @mem_type, with two dma-bufs that have an importer each. */
static struct rig *rig_create(struct kunit *test, u32 mem_type)
{
	struct rig *rig = kunit_kzalloc(test, sizeof(*rig), GFP_KERNEL);
	struct device *dev = kunit_device_register(test, "importer");
	struct ttm_place place = { .mem_type = mem_type };
	struct ttm_placement placement = { .num_placement = 1, .placement = &place };
	int ret;

	KUNIT_ASSERT_NOT_NULL(test, rig);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, dev);

	rig->vram = DEFINE_RES_MEM_NAMED(0, 0, "ttm_map_cpu_test");
	if (mem_type == TTM_PL_VRAM) {
		if (allocate_resource(&iomem_resource, &rig->vram, BO_SIZE + PAGE_SIZE,
				      SZ_2G, iomem_resource.end, PAGE_SIZE, NULL, NULL))
			kunit_skip(test, "there are no free physical addresses");
		ret = kunit_add_action_or_reset(test, rig_vram_release, &rig->vram);
		KUNIT_ASSERT_EQ(test, ret, 0);
	}

	drm_vma_offset_manager_init(&rig->vma_manager, 0, BO_PAGES);
	dma_resv_init(&rig->bo.base._resv);
	ret = ttm_device_init(&rig->bdev, &rig_funcs, NULL, NULL, &rig->vma_manager, 0);
	KUNIT_ASSERT_EQ(test, ret, 0);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, rig_device_fini, rig), 0);
	KUNIT_ASSERT_EQ(test, ttm_range_man_init(&rig->bdev, TTM_PL_VRAM, false, BO_PAGES), 0);

	rig->bo.base.size = BO_SIZE;
	drm_vma_node_reset(&rig->bo.base.vma_node);
	ret = ttm_bo_init_validate(&rig->bdev, &rig->bo, ttm_bo_type_kernel, &placement,
				   0, false, NULL, NULL, rig_bo_destroy);
	KUNIT_ASSERT_EQ(test, ret, 0);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, rig_bo_fini, &rig->bo), 0);

	rig_attach(test, rig, dev, &rig->importers[0]);
	rig_attach(test, rig, dev, &rig->importers[1]);

	return rig;
}

static void expect_both_map(struct kunit *test, struct rig *rig, int result)
{
	KUNIT_EXPECT_EQ(test, importer_map(&rig->importers[0], 0), result);
	KUNIT_EXPECT_EQ(test, importer_map(&rig->importers[1], 0), result);
}

static void lock_and_expect_both_map(struct kunit *test, struct rig *rig, int result)
{
	dma_resv_lock(rig->bo.base.resv, NULL);
	expect_both_map(test, rig, result);
	dma_resv_unlock(rig->bo.base.resv);
}

static void expect_both_invalidated(struct kunit *test, struct rig *rig)
{
	KUNIT_EXPECT_FALSE(test, rig->importers[0].mapped);
	KUNIT_EXPECT_FALSE(test, rig->importers[1].mapped);
}

static void scattered_vram_is_mapped_in_pieces(struct kunit *test)
{
	struct rig *rig = rig_create(test, TTM_PL_VRAM);
	struct importer *importer = &rig->importers[0];
	struct dma_buf_cpu_mapping *mapping = &importer->mapping;
	pgoff_t page;

	dma_resv_lock(rig->bo.base.resv, NULL);
	for (page = 0; page < BO_PAGES; page++) {
		pgoff_t first = page < GAP_PAGE ? 0 : GAP_PAGE;
		pgoff_t end = page < GAP_PAGE ? GAP_PAGE : BO_PAGES;

		KUNIT_EXPECT_EQ(test, importer_map(importer, page), 0);
		KUNIT_EXPECT_TRUE(test, mapping->map.is_iomem);
		KUNIT_EXPECT_EQ(test, mapping->offset, first << PAGE_SHIFT);
		KUNIT_EXPECT_EQ(test, mapping->size, (end - first) << PAGE_SHIFT);
	}
	dma_resv_unlock(rig->bo.base.resv);
}

static void gutting_invalidates(struct kunit *test)
{
	struct rig *rig = rig_create(test, TTM_PL_SYSTEM);
	struct ttm_operation_ctx ctx = { };
	struct ttm_placement nowhere = { };

	dma_resv_lock(rig->bo.base.resv, NULL);
	expect_both_map(test, rig, 0);
	KUNIT_EXPECT_EQ(test, ttm_bo_validate(&rig->bo, &nowhere, &ctx), 0);
	expect_both_invalidated(test, rig);
	/* Zeroes would pass for the contents. */
	expect_both_map(test, rig, -ENODEV);
	dma_resv_unlock(rig->bo.base.resv);
}

static void shrinking_invalidates(struct kunit *test)
{
	struct rig *rig = rig_create(test, TTM_PL_SYSTEM);
	struct ttm_bo_shrink_flags flags = { .purge = true };
	struct ttm_operation_ctx ctx = { };

	KUNIT_ASSERT_EQ(test, ttm_tt_setup_backup(rig->bo.ttm), 0);

	dma_resv_lock(rig->bo.base.resv, NULL);
	expect_both_map(test, rig, 0);
	KUNIT_EXPECT_EQ(test, ttm_bo_shrink(&ctx, &rig->bo, flags), BO_PAGES);
	expect_both_invalidated(test, rig);
	dma_resv_unlock(rig->bo.base.resv);
}

static void revocation_is_final(struct kunit *test)
{
	struct rig *rig = rig_create(test, TTM_PL_SYSTEM);

	lock_and_expect_both_map(test, rig, 0);
	ttm_device_revoke_cpu_mappings(&rig->bdev);
	expect_both_invalidated(test, rig);
	lock_and_expect_both_map(test, rig, -ENODEV);
}

static void nothing_is_lent_during_sleep(struct kunit *test)
{
	struct rig *rig = rig_create(test, TTM_PL_SYSTEM);
	struct notifier_block *nb = &rig->bdev.pm_notifier;

	lock_and_expect_both_map(test, rig, 0);
	nb->notifier_call(nb, PM_SUSPEND_PREPARE, NULL);
	expect_both_invalidated(test, rig);
	lock_and_expect_both_map(test, rig, -ENODEV);
	nb->notifier_call(nb, PM_POST_SUSPEND, NULL);
	lock_and_expect_both_map(test, rig, 0);
}

static struct kunit_case ttm_map_cpu_cases[] = {
	KUNIT_CASE(scattered_vram_is_mapped_in_pieces),
	KUNIT_CASE(gutting_invalidates),
	KUNIT_CASE(shrinking_invalidates),
	KUNIT_CASE(revocation_is_final),
	KUNIT_CASE(nothing_is_lent_during_sleep),
	{}
};

static struct kunit_suite ttm_map_cpu_suite = {
	.name = "ttm_map_cpu",
	.test_cases = ttm_map_cpu_cases,
};

kunit_test_suite(ttm_map_cpu_suite);

MODULE_DESCRIPTION("KUnit tests for TTM's CPU mappings for importers");
MODULE_IMPORT_NS("DMA_BUF");
MODULE_LICENSE("Dual MIT/GPL");
