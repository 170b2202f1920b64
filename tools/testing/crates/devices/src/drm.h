/* SPDX-License-Identifier: GPL-2.0 */
/* What this crate uses of DRM, in a form that bindgen can evaluate. */

#include <drm/amdgpu_drm.h>
#include <drm/qxl_drm.h>
#include <drm/virtgpu_drm.h>
#include <drm/xe_drm.h>

enum {
	PEER_DRM_VERSION = DRM_IOCTL_VERSION,
	PEER_DRM_CLOSE = DRM_IOCTL_GEM_CLOSE,
	PEER_DRM_EXPORT = DRM_IOCTL_PRIME_HANDLE_TO_FD,
	PEER_DRM_DUMB = DRM_IOCTL_MODE_CREATE_DUMB,
	PEER_QXL_ALLOC = DRM_IOCTL_QXL_ALLOC,
	PEER_QXL_SURFACE = DRM_IOCTL_QXL_ALLOC_SURF,
	PEER_QXL_UPDATE = DRM_IOCTL_QXL_UPDATE_AREA,
	PEER_VIRTGPU_CREATE = DRM_IOCTL_VIRTGPU_RESOURCE_CREATE,
	PEER_AMDGPU_CREATE = DRM_IOCTL_AMDGPU_GEM_CREATE,
	PEER_AMDGPU_VRAM = AMDGPU_GEM_DOMAIN_VRAM,
	PEER_AMDGPU_CLEARED = AMDGPU_GEM_CREATE_VRAM_CLEARED,
	PEER_XE_QUERY = DRM_IOCTL_XE_DEVICE_QUERY,
	PEER_XE_REGIONS = DRM_XE_DEVICE_QUERY_MEM_REGIONS,
	PEER_XE_CREATE = DRM_IOCTL_XE_GEM_CREATE,
	PEER_XE_VRAM = DRM_XE_MEM_REGION_CLASS_VRAM,
	PEER_XE_VISIBLE = DRM_XE_GEM_CREATE_FLAG_NEEDS_VISIBLE_VRAM,
	PEER_XE_WRITE_COMBINED = DRM_XE_GEM_CPU_CACHING_WC,
};

typedef struct drm_version peer_drm_version;
typedef struct drm_gem_close peer_drm_close;
typedef struct drm_prime_handle peer_drm_export;
typedef struct drm_mode_create_dumb peer_drm_dumb;
typedef struct drm_qxl_alloc peer_qxl_alloc;
typedef struct drm_qxl_alloc_surf peer_qxl_surface;
typedef struct drm_qxl_update_area peer_qxl_update;
typedef struct drm_virtgpu_resource_create peer_virtgpu_create;
typedef union drm_amdgpu_gem_create peer_amdgpu_create;
typedef struct drm_xe_device_query peer_xe_query;
typedef struct drm_xe_gem_create peer_xe_create;

/* struct drm_xe_query_mem_regions, with room for system memory and the VRAM of several tiles */
struct peer_xe_regions {
	__u32 count;
	__u32 pad;
	struct drm_xe_mem_region regions[8];
};
