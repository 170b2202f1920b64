// SPDX-License-Identifier: GPL-2.0

//! Tests of the import and export abstractions, against each other.

use super::{
    export::{
        Backing,
        ExportOptions,
        Exporter,
        Extent,
        Memory,
        Peer, //
    },
    mock::Mock,
    Attachment,
    CpuAttachment,
    DmaBuf,
    Importer, //
};
use crate::{
    dma_fence::Signaller,
    dma_resv::Usage,
    io::Io,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
    time::{
        delay::fsleep,
        Delta, //
    },
    uaccess::UserSlice,
    workqueue, //
};
use core::{
    ops::Range,
    ptr, //
};

struct Counter(Atomic<u32>);

impl Importer for Counter {
    fn invalidated(&self) {
        self.0.add(1, Relaxed);
    }
}

fn attach(mock: &Mock, map_cpu: bool) -> Result<CpuAttachment<Counter>> {
    let counter = Counter(Atomic::new(0));
    CpuAttachment::new(mock.export(map_cpu)?, mock.device(), counter)
}

fn invalidations(attachment: &CpuAttachment<Counter>) -> u32 {
    attachment.importer().0.load(Relaxed)
}

/// Returns how many bytes are mapped in one piece from `offset` on.
fn mapped(attachment: &CpuAttachment<Counter>, offset: usize) -> usize {
    attachment.access(offset, |bytes| bytes.len()).unwrap_or(0)
}

fn map(attachment: &CpuAttachment<Counter>, offset: usize) -> Result<bool> {
    attachment.lock().map(offset)
}

/// Maps a dma-buf for reading into the address space of the running test, until that ends.
fn mmap(dmabuf: &DmaBuf) -> UserPtr {
    const PROT_READ: c_ulong = 1;
    const MAP_SHARED: c_ulong = 1;

    let (file, size) = (dmabuf.file().as_ptr(), dmabuf.size());
    // SAFETY: The file is valid, and only tests call this.
    UserPtr::from_addr(unsafe {
        let test = bindings::kunit_get_current_test();
        bindings::kunit_vm_mmap(test, file, 0, size, PROT_READ, MAP_SHARED, 0)
    })
}

/// Storage that names its large memory when it is first asked, and its small one from then on.
struct Fickle {
    large: Memory,
    small: Memory,
    asked: Atomic<u32>,
}

impl AsRef<Memory> for Fickle {
    fn as_ref(&self) -> &Memory {
        match self.asked.fetch_add(1, Relaxed) {
            0 => &self.large,
            _ => &self.small,
        }
    }
}

/// Exports the second page of a [`Fickle`].
struct SecondPage;

#[vtable]
impl Exporter for SecondPage {
    const NAME: &'static CStr = c"fickle";
    type State = Arc<Fickle>;
    type Storage = Fickle;
    type Attached = ();

    fn attach(&self, _peer: &Peer) -> Result {
        Ok(())
    }

    fn extent(&self, storage: &mut Arc<Fickle>, _: Range<usize>) -> Result<Extent<Fickle>> {
        Extent::new(storage.clone(), 0..PAGE_SIZE, PAGE_SIZE)
    }
}

/// Takes only importers that attach for CPU access.
struct NoDma;

#[vtable]
impl Exporter for NoDma {
    const NAME: &'static CStr = c"no_dma";
    type State = ();
    type Storage = Memory;
    type Attached = ();

    fn attach(&self, peer: &Peer) -> Result {
        peer.is_cpu_only().then_some(()).ok_or(EOPNOTSUPP)
    }

    fn extent(&self, (): &mut (), _: Range<usize>) -> Result<Extent<Memory>> {
        Err(ENODEV)
    }
}

#[kunit_tests(rust_dma_buf)]
mod suite {
    use super::*;

    #[test]
    fn only_the_touched_extent_is_mapped() -> Result {
        let mock = Mock::new(4)?;
        let attachment = attach(&mock, true)?;

        assert_eq!(map(&attachment, PAGE_SIZE + 7), Ok(true));
        assert_eq!(map(&attachment, PAGE_SIZE), Ok(false));
        assert_eq!(mapped(&attachment, PAGE_SIZE - 1), 0);
        assert_eq!(mapped(&attachment, PAGE_SIZE + 7), PAGE_SIZE - 7);
        assert_eq!(mapped(&attachment, 2 * PAGE_SIZE), 0);
        assert_eq!(mapped(&attachment, usize::MAX), 0);
        assert_eq!(map(&attachment, 4 * PAGE_SIZE), Err(EINVAL));
        Ok(())
    }

    #[test]
    fn an_exporter_can_tell_an_attachment_for_the_cpu() -> Result {
        let (mock, exporter) = (Mock::new(1)?, Arc::new(NoDma, GFP_KERNEL)?);
        let dmabuf = Backing::new((), PAGE_SIZE)?.export(exporter, ExportOptions::default())?;

        // SAFETY: The device outlives the result, and there are no ops.
        let for_dma =
            unsafe { Attachment::new(dmabuf.clone(), mock.device(), ptr::null(), ptr::null_mut()) };
        assert_eq!(for_dma.err(), Some(EOPNOTSUPP));
        assert!(CpuAttachment::new(dmabuf, mock.device(), Counter(Atomic::new(0))).is_ok());
        Ok(())
    }

    #[test]
    fn extents_may_overlap() -> Result {
        let mock = Mock::new(10)?;
        let attachment = attach(&mock, true)?;

        // Pages 0 to 2, page 4, and then pages 2 to 8, which swallow page 4.
        for (page, extra) in [(1, 1), (4, 0), (5, 3)] {
            mock.knobs(|knobs| knobs.extra_pages = extra);
            assert_eq!(map(&attachment, page * PAGE_SIZE), Ok(true));
        }
        for page in 0..10 {
            let (found, expected) = (mapped(&attachment, page * PAGE_SIZE) != 0, page <= 8);
            assert_eq!(found, expected);
        }
        Ok(())
    }

    #[test]
    fn every_export_is_invalidated() -> Result {
        let mock = Mock::new(1)?;
        let (busy, idle) = (attach(&mock, true)?, attach(&mock, true)?);
        map(&busy, 0)?;

        mock.invalidate();
        assert_eq!(mapped(&busy, 0), 0);
        assert_eq!((invalidations(&busy), invalidations(&idle)), (1, 1));
        Ok(())
    }

    #[test]
    fn invalidation_waits_for_an_access() -> Result {
        let mock = Arc::new(Mock::new(1)?, GFP_KERNEL)?;
        let attachment = attach(&mock, true)?;
        map(&attachment, 0)?;

        let stage = Arc::new(Atomic::new(0u32), GFP_KERNEL)?;
        let reach = |stage: &Atomic<u32>, wanted| {
            while stage.load(Relaxed) < wanted {
                fsleep(Delta::from_millis(1));
            }
        };

        let (exporter, theirs) = (mock.clone(), stage.clone());
        workqueue::system_dfl().try_spawn(GFP_KERNEL, move || {
            reach(&theirs, 1);
            theirs.store(2, Relaxed);
            exporter.invalidate();
            theirs.store(3, Relaxed);
        })?;

        let during = attachment.access(0, |_| {
            stage.store(1, Relaxed);
            reach(&stage, 2);
            fsleep(Delta::from_millis(50));
            stage.load(Relaxed)
        });
        assert_eq!(during, Some(2));
        reach(&stage, 3);
        assert_eq!(mapped(&attachment, 0), 0);
        Ok(())
    }

    #[test]
    fn a_mapping_keeps_its_storage_alive() -> Result {
        let mock = Mock::new(1)?;
        let attachment = attach(&mock, true)?;
        mock.memory().view(0, 1)?.copy_from_slice(&[42]);
        map(&attachment, 0)?;
        drop(mock);

        let first = attachment.access(0, |bytes| bytes.try_cast::<u8>().map(Io::read_val));
        assert_eq!(first, Some(Ok(42)));
        Ok(())
    }

    #[test]
    fn a_pinned_mapping_holds_the_buffer_in_place() -> Result {
        let mock = Mock::new(3)?;
        let mut attachment = attach(&mock, false)?;
        assert_eq!(map(&attachment, 0), Err(EOPNOTSUPP));
        let early = attachment.lock().map_pinned();
        assert_eq!(early, Err(EINVAL));

        attachment.begin_cpu_access()?;
        attachment.lock().map_pinned()?;
        assert_eq!(mapped(&attachment, 0), 3 * PAGE_SIZE);
        assert_eq!(mock.start_move().err(), Some(EBUSY));

        drop(attachment);
        assert_eq!(mock.knobs(|knobs| knobs.pins), 0);
        Ok(())
    }

    #[test]
    fn a_failed_vmap_leaves_no_pin() -> Result {
        let mock = Mock::new(1)?;
        let mut attachment = attach(&mock, false)?;
        mock.knobs(|knobs| knobs.map_error = Some(ENOMEM));

        attachment.begin_cpu_access()?;
        let result = attachment.lock().map_pinned();
        assert_eq!(result, Err(ENOMEM));
        assert_eq!(mock.knobs(|knobs| knobs.pins), 0);
        Ok(())
    }

    #[test]
    fn a_read_only_export_says_so() -> Result {
        let options = ExportOptions {
            read_only: true,
            ..Default::default()
        };
        assert!(!Mock::new(1)?.export_with(options)?.is_writable());
        Ok(())
    }

    #[test]
    fn a_failed_move_ends_a_page_fault_whatever_its_error() -> Result {
        let mock = Mock::new(1)?;
        let dmabuf = mock.export(true)?;
        let user = mmap(&dmabuf);
        let peek = || UserSlice::new(user, 1).reader().read::<u8>();
        mock.memory().view(0, 1)?.copy_from_slice(&[42]);
        assert_eq!(peek(), Ok(42));

        let copy = Signaller::new()?;
        let fence = copy.fence();
        mock.invalidate();
        dmabuf.resv().lock().add_fence(&fence, Usage::Kernel)?;
        copy.signal_after(|| Err(EINTR));
        assert_eq!(peek(), Err(EFAULT));
        Ok(())
    }

    #[test]
    fn an_extent_stays_in_the_memory_that_was_checked() -> Result {
        let storage = Fickle {
            large: Memory::system(2 * PAGE_SIZE)?,
            small: Memory::system(PAGE_SIZE)?,
            asked: Atomic::new(0),
        };
        let backing = Backing::new(Arc::new(storage, GFP_KERNEL)?, PAGE_SIZE)?;
        let dmabuf = backing.export(Arc::new(SecondPage, GFP_KERNEL)?, Default::default())?;
        let mock = Mock::new(1)?;
        let attachment = CpuAttachment::new(dmabuf, mock.device(), Counter(Atomic::new(0)))?;

        assert_eq!(map(&attachment, 0), Ok(true));
        assert_eq!(mapped(&attachment, 0), PAGE_SIZE);
        Ok(())
    }

    #[test]
    fn an_extent_is_whole_pages_of_its_memory() -> Result {
        const P: usize = PAGE_SIZE;
        let memory = Arc::new(Memory::system(2 * P)?, GFP_KERNEL)?;

        assert!(Extent::new(memory.clone(), 8 * P..9 * P, P).is_ok());
        for (range, at) in [
            (0..0, 0),
            (1..P, 0),
            (0..P, 1),
            (0..2 * P, P),
            (0..P, usize::MAX - P + 1),
        ] {
            assert_eq!(Extent::new(memory.clone(), range, at).err(), Some(EINVAL));
        }
        Ok(())
    }
}
