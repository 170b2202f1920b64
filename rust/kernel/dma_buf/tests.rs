// SPDX-License-Identifier: GPL-2.0

//! Tests of the import and export abstractions, against each other.

use super::{
    export::{
        ExportOptions,
        Extent,
        Memory, //
    },
    mock::Mock,
    CpuAttachment,
    Importer, //
};
use crate::{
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
    workqueue, //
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
