//! Tests of guest memory on its own, with no kernel and no CPU.

use super::*;
use crate::abi::{Access, PAGE_SIZE, Prot};

fn byte_at(memory: &mut Memory, address: Addr) -> Result<u8, Errno> {
    memory.read(address.into())
}

#[test]
fn an_untouched_gigabyte_costs_nothing() {
    let mut memory = Memory::new().unwrap();
    let start = memory.map_anonymous(1 << 30).unwrap();
    memory.zero_anonymous(start, 1 << 29).unwrap();
    memory.copy_anonymous(start, start + (1 << 29), 1 << 29).unwrap();
    assert_eq!(byte_at(&mut memory, start + 12345), Ok(0));
    assert_eq!(memory.peak_resident_bytes(memory.current()), 0);

    memory.write_bytes(start + (PAGE_SIZE - 1), b"ab").unwrap();
    memory.unmap(start..start + PAGE_SIZE);
    assert_eq!(memory.resident_bytes(memory.current()), PAGE_SIZE);
    assert_eq!(memory.peak_resident_bytes(memory.current()), 2 * PAGE_SIZE);
}

#[test]
fn a_fork_keeps_its_own_bytes() {
    let mut memory = Memory::new().unwrap();
    let start = memory.map_anonymous(PAGE_SIZE).unwrap();
    memory.write_bytes(start, &[1]).unwrap();
    let child = memory.fork();
    assert_eq!(memory.translate(start, Access::Read).unwrap().allowed, Prot::READ);
    memory.write_bytes(start, &[2]).unwrap();
    assert_eq!(memory.within(child, |child| byte_at(child, start)), Ok(1));
    assert_eq!(byte_at(&mut memory, start), Ok(2));
}

#[test]
fn rewriting_code_makes_it_stale() {
    let mut memory = Memory::new().unwrap();
    let start = memory.map_anonymous(PAGE_SIZE).unwrap();
    let page = start..start + PAGE_SIZE;
    memory.write_bytes(start, &[0xc3]).unwrap();
    memory.change_mappings(page.clone(), |mapping| mapping.prot = Prot::READ | Prot::EXEC);
    let offset = memory.translate(start, Access::Execute).unwrap().arena_offset;
    memory.change_mappings(page, |mapping| mapping.prot = Prot::READ_WRITE);

    assert_eq!(memory.translate(start, Access::Read).unwrap().allowed, Prot::READ);
    assert!(memory.stale().code.is_empty());
    assert_eq!(memory.translate(start, Access::Write).unwrap().allowed, Prot::READ_WRITE);
    assert_eq!(memory.stale().code, [offset]);
}

#[derive(Clone, Copy)]
struct ModelPage {
    prot: Prot,
    first_byte: u8,
}

/// Compares random maps, unmaps, protections and writes with an array that has one element for each page.
#[test]
fn mappings_agree_with_a_simple_model() {
    const PAGES: u64 = 1200;
    let mut memory = Memory::new().unwrap();
    let mut model: Vec<Option<ModelPage>> = vec![None; PAGES as usize];
    let mut random = crate::random::Random::new(1);
    let at = |page: u64| Addr(0x1000_0000 + page * PAGE_SIZE);
    for step in 0..3000_u32 {
        let first = random.draw() % PAGES;
        let end = (first + 1 + random.draw() % 40).min(PAGES);
        let prot = [Prot::empty(), Prot::READ, Prot::READ_WRITE][random.draw() as usize % 3];
        let pages = &mut model[first as usize..end as usize];
        match random.draw() % 4 {
            0 => {
                memory.map(at(first)..at(end), Mapping::anonymous(prot)).unwrap();
                pages.fill(Some(ModelPage { prot, first_byte: 0 }));
            }
            1 => {
                memory.unmap(at(first)..at(end));
                pages.fill(None);
            }
            2 => {
                memory.change_mappings(at(first)..at(end), |mapping| mapping.prot = prot);
                for page in pages.iter_mut().flatten() {
                    page.prot = prot;
                }
            }
            _ => {
                let writable = pages[0].as_mut().filter(|page| page.prot == Prot::READ_WRITE);
                assert_eq!(memory.write_bytes(at(first), &[step as u8]).is_ok(), writable.is_some());
                if let Some(page) = writable {
                    page.first_byte = step as u8;
                }
            }
        }
        let page = random.draw() % PAGES;
        let expected = model[page as usize].filter(|page| !page.prot.is_empty()).map(|page| page.first_byte);
        assert_eq!(byte_at(&mut memory, at(page)).ok(), expected);
        assert_eq!(memory.is_free(at(page)..at(page + 1)), model[page as usize].is_none());
        assert_eq!(memory.mapped_bytes(), model.iter().flatten().count() as u64 * PAGE_SIZE);
    }
}
