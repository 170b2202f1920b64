// SPDX-License-Identifier: GPL-2.0

//! Buffers of DRM drivers, made with the drivers' own ioctls and exported by PRIME.

use std::{
    fmt,
    fs::{self, File},
    io,
    os::fd::{FromRawFd, OwnedFd},
    sync::Arc,
};

use crate::{ioctl, sys::*};

/// An image has 32-bit pixels, and a page in each row.
const PIXELS_IN_A_ROW: u32 = 1024;
const ROW: u32 = 4 * PIXELS_IN_A_ROW;
/// SPICE's and virtio-gpu's numbers for that kind of pixel.
const SPICE_XRGB: u32 = 32;
const VIRTIO_XRGB: u32 = 2;
/// The only target that virtio-gpu takes without 3D.
const TEXTURE_2D: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Amdgpu,
    Xe,
    Qxl,
    Vgem,
    VirtioGpu,
}

/// The name that the driver gives itself.
impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amdgpu => "amdgpu",
            Self::Xe => "xe",
            Self::Qxl => "qxl",
            Self::Vgem => "vgem",
            Self::VirtioGpu => "virtio_gpu",
        })
    }
}

/// An open device. Its buffers keep it open.
#[derive(Clone)]
pub struct Card {
    file: Arc<File>,
    driver: Driver,
}

impl Card {
    /// Opens the first device of `driver` that can be opened, if there is one.
    pub fn open(driver: Driver) -> io::Result<Option<Self>> {
        let nodes = fs::read_dir("/dev/dri").into_iter().flatten().flatten();
        let mut nodes: Vec<_> = nodes.map(|entry| entry.path()).collect();
        nodes.sort();
        let open = |node| File::options().read(true).write(true).open(node).ok();
        for file in nodes.iter().filter_map(open) {
            let mut name = [0u8; 32];
            let mut version = peer_drm_version {
                name_len: name.len() as _,
                name: name.as_mut_ptr().cast(),
                ..Default::default()
            };
            // SAFETY: The argument has the request's type, and gives the length of its one buffer.
            unsafe { ioctl(&file, PEER_DRM_VERSION, (&raw mut version).cast()) }?;
            if name.get(..version.name_len as usize) == Some(driver.to_string().as_bytes()) {
                let file = Arc::new(file);
                return Ok(Some(Self { file, driver }));
            }
        }
        Ok(None)
    }

    /// Allocates at least `size` bytes in the device's own memory, or in RAM if it has none.
    pub fn alloc(&self, size: usize) -> io::Result<Object> {
        match self.driver {
            Driver::Amdgpu => self.alloc_amdgpu(size),
            Driver::Xe => self.alloc_xe(size),
            Driver::Vgem => self.alloc_dumb(size),
            Driver::Qxl => {
                let mut request = peer_qxl_alloc {
                    size: rows(size)? * ROW,
                    handle: 0,
                };
                // SAFETY: The request takes this type, which names no memory.
                unsafe { self.call(Driver::Qxl, PEER_QXL_ALLOC, &mut request) }?;
                Ok(self.object(request.handle))
            }
            Driver::VirtioGpu => {
                let mut request = peer_virtgpu_create {
                    target: TEXTURE_2D,
                    format: VIRTIO_XRGB,
                    width: PIXELS_IN_A_ROW,
                    height: rows(size)?,
                    size: rows(size)? * ROW,
                    ..Default::default()
                };
                // SAFETY: The request takes this type, which names no memory.
                unsafe { self.call(Driver::VirtioGpu, PEER_VIRTGPU_CREATE, &mut request) }?;
                Ok(self.object(request.bo_handle))
            }
        }
    }

    /// Allocates a dumb buffer, which on qxl and vgem is in RAM.
    pub fn alloc_dumb(&self, size: usize) -> io::Result<Object> {
        let mut request = peer_drm_dumb {
            width: PIXELS_IN_A_ROW,
            height: rows(size)?,
            bpp: 32,
            ..Default::default()
        };
        // SAFETY: The request takes this type, which names no memory.
        unsafe { self.call(self.driver, PEER_DRM_DUMB, &mut request) }?;
        Ok(self.object(request.handle))
    }

    /// Allocates a surface on qxl, which prefers the second BAR.
    pub fn alloc_surface(&self, size: usize) -> io::Result<Object> {
        let mut request = peer_qxl_surface {
            format: SPICE_XRGB,
            width: PIXELS_IN_A_ROW,
            // The driver adds a row.
            height: rows(size)?.saturating_sub(1),
            stride: ROW as i32,
            ..Default::default()
        };
        // SAFETY: The request takes this type, which names no memory.
        unsafe { self.call(Driver::Qxl, PEER_QXL_SURFACE, &mut request) }?;
        Ok(self.object(request.handle))
    }

    fn alloc_amdgpu(&self, size: usize) -> io::Result<Object> {
        let mut request = peer_amdgpu_create {
            in_: drm_amdgpu_gem_create_in {
                bo_size: size as u64,
                alignment: 0,
                domains: PEER_AMDGPU_VRAM.into(),
                domain_flags: PEER_AMDGPU_CLEARED.into(),
            },
        };
        // SAFETY: The request takes this type, which names no memory, and fills in `out`.
        unsafe {
            self.call(Driver::Amdgpu, PEER_AMDGPU_CREATE, &mut request)?;
            Ok(self.object(request.out.handle))
        }
    }

    fn alloc_xe(&self, size: usize) -> io::Result<Object> {
        let mut list = peer_xe_regions::default();
        let mut query = peer_xe_query {
            query: PEER_XE_REGIONS,
            ..Default::default()
        };
        // SAFETY: The request takes this type. With a size of 0 it only reports the size.
        unsafe { self.call(Driver::Xe, PEER_XE_QUERY, &mut query) }?;
        if query.size as usize > size_of_val(&list) {
            return Err(io::Error::other("the GPU has more than 8 memory regions"));
        }
        query.data = (&raw mut list).expose_provenance() as u64;
        // SAFETY: The request writes `query.size` bytes, for which `list` has room.
        unsafe { self.call(Driver::Xe, PEER_XE_QUERY, &mut query) }?;

        // System memory comes first.
        let ram = &list.regions[0];
        let is_vram = |it: &&drm_xe_mem_region| u32::from(it.mem_class) == PEER_XE_VRAM;
        let home = list.regions.iter().find(is_vram).unwrap_or(ram);
        let mut request = peer_xe_create {
            size: (size as u64).next_multiple_of(home.min_page_size.into()),
            placement: 1 << home.instance,
            cpu_caching: PEER_XE_WRITE_COMBINED as u16,
            ..Default::default()
        };
        // Behind a small BAR, xe lets a program map only a buffer that may also be in RAM.
        if is_vram(&home) && home.cpu_visible_size < home.total_size {
            request.placement |= 1 << ram.instance;
            request.flags = PEER_XE_VISIBLE;
        }
        // SAFETY: The request takes this type, which names no memory while it has no extension.
        unsafe { self.call(Driver::Xe, PEER_XE_CREATE, &mut request) }?;
        Ok(self.object(request.handle))
    }

    fn object(&self, handle: u32) -> Object {
        let card = self.clone();
        Object { card, handle }
    }

    /// Fails unless the device is `driver`'s, since each driver has its own use for a number.
    ///
    /// # Safety
    ///
    /// On `driver`, `request` must take a `T`, and any memory that it names must be valid for that.
    unsafe fn call<T>(&self, driver: Driver, request: u32, argument: &mut T) -> io::Result<()> {
        if driver != self.driver {
            return Err(io::ErrorKind::Unsupported.into());
        }
        // SAFETY: The caller guarantees it.
        unsafe { ioctl(&self.file, request, (&raw mut *argument).cast()) }.map(drop)
    }
}

/// How many rows hold `size` bytes, which may be 2 GiB at most.
fn rows(size: usize) -> io::Result<u32> {
    let size = i32::try_from(size).map_err(|_| io::ErrorKind::InvalidInput)?;
    Ok(size.unsigned_abs().div_ceil(ROW))
}

/// The handle of a buffer, which is closed when this is dropped.
pub struct Object {
    card: Card,
    handle: u32,
}

impl Object {
    /// Returns the buffer's dma-buf, which is writable and outlives the handle.
    pub fn export(&self) -> io::Result<OwnedFd> {
        let mut request = peer_drm_export {
            handle: self.handle,
            flags: (libc::O_RDWR | libc::O_CLOEXEC) as u32,
            fd: -1,
        };
        // SAFETY: The request takes this type, and stores a new descriptor in it.
        unsafe {
            (self.card).call(self.card.driver, PEER_DRM_EXPORT, &mut request)?;
            Ok(OwnedFd::from_raw_fd(request.fd))
        }
    }

    /// Has qxl finish drawing a surface's first pixel, for which TTM must bring it into a BAR.
    ///
    /// Any other buffer is brought there too, and then gives `EINVAL`.
    pub fn update(&self) -> io::Result<()> {
        let mut request = peer_qxl_update {
            handle: self.handle,
            bottom: 1,
            right: 1,
            ..Default::default()
        };
        // SAFETY: The request takes this type, which names no memory.
        unsafe { self.card.call(Driver::Qxl, PEER_QXL_UPDATE, &mut request) }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let mut request = peer_drm_close {
            handle: self.handle,
            pad: 0,
        };
        // SAFETY: The request takes this type, which names no memory.
        let _ = unsafe { (self.card).call(self.card.driver, PEER_DRM_CLOSE, &mut request) };
    }
}
