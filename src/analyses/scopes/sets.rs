//! Numbers the functions that `--scope` measures, and the sets of them that a call stack can be below.
//!
//! `finder` makes a set for each stack, and the `ScopeLedger` files blocks under it.

use std::rc::Rc;

use rustc_hash::FxHashMap;

/// One measured function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ScopeId(u32);

impl ScopeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Some scopes, each at most once. So a recursive function counts its blocks once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ScopeSet(u32);

impl ScopeSet {
    pub const EMPTY: Self = Self(0);
}

/// What tells one scope from another.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ScopeKey {
    name: Rc<str>,
    /// The file that defines it, in a language whose names do not say.
    file: Option<Rc<str>>,
}

#[derive(Clone)]
pub struct ScopeSets {
    keys: Vec<ScopeKey>,
    /// For each scope, the set of it alone.
    singletons: FxHashMap<ScopeKey, ScopeSet>,
    /// Each set's members, sorted.
    members: Vec<Rc<[ScopeId]>>,
    sets: FxHashMap<Rc<[ScopeId]>, ScopeSet>,
    unions: FxHashMap<(ScopeSet, ScopeSet), ScopeSet>,
}

impl ScopeSets {
    pub fn new() -> Self {
        let nothing: Rc<[ScopeId]> = Rc::new([]);
        Self {
            keys: Vec::new(),
            singletons: FxHashMap::default(),
            members: vec![nothing.clone()],
            sets: FxHashMap::from_iter([(nothing, ScopeSet::EMPTY)]),
            unions: FxHashMap::default(),
        }
    }

    /// The set that holds only the scope of this name.
    pub fn named(&mut self, name: &str, file: Option<Rc<str>>) -> ScopeSet {
        let key = ScopeKey { name: name.into(), file };
        if let Some(&set) = self.singletons.get(&key) {
            return set;
        }
        let set = self.intern(&[ScopeId(self.keys.len() as u32)]);
        self.keys.push(key.clone());
        self.singletons.insert(key, set);
        set
    }

    pub fn all(&self) -> impl Iterator<Item = ScopeId> + use<> {
        (0..self.keys.len() as u32).map(ScopeId)
    }

    pub fn name(&self, scope: ScopeId) -> &str {
        &self.keys[scope.index()].name
    }

    /// Each scope's name, and where several share one, as much of their files' paths as tells them apart.
    pub fn titles(&self) -> Vec<String> {
        let mut files_by_name: FxHashMap<&str, Vec<&str>> = FxHashMap::default();
        for key in &self.keys {
            files_by_name.entry(&key.name).or_default().push(key.file.as_deref().unwrap_or_default());
        }
        let title = |key: &ScopeKey| {
            let files = &files_by_name[&*key.name];
            let Some(file) = key.file.as_deref().filter(|_| files.len() > 1) else {
                return key.name.to_string();
            };
            let mut tails = file.rmatch_indices('/').map(|(slash, _)| &file[slash..]);
            let own_tail = tails.find(|tail| files.iter().filter(|other| other.ends_with(tail)).count() == 1);
            format!("{} ({})", key.name, own_tail.map_or(file, |tail| &tail[1..]))
        };
        self.keys.iter().map(title).collect()
    }

    pub fn members(&self, set: ScopeSet) -> &[ScopeId] {
        &self.members[set.0 as usize]
    }

    #[inline]
    pub fn union(&mut self, first: ScopeSet, second: ScopeSet) -> ScopeSet {
        if second == ScopeSet::EMPTY || second == first {
            first
        } else if first == ScopeSet::EMPTY {
            second
        } else {
            self.union_of_different(first, second)
        }
    }

    fn union_of_different(&mut self, first: ScopeSet, second: ScopeSet) -> ScopeSet {
        if let Some(&union) = self.unions.get(&(first, second)) {
            return union;
        }
        let mut members = [self.members(first), self.members(second)].concat();
        members.sort_unstable();
        members.dedup();
        let union = self.intern(&members);
        self.unions.insert((first, second), union);
        union
    }

    pub fn intersection(&mut self, first: ScopeSet, second: ScopeSet) -> ScopeSet {
        let mut members = self.members(first).to_vec();
        members.retain(|scope| self.members(second).contains(scope));
        self.intern(&members)
    }

    fn intern(&mut self, members: &[ScopeId]) -> ScopeSet {
        if let Some(&set) = self.sets.get(members) {
            return set;
        }
        let set = ScopeSet(self.members.len() as u32);
        let members: Rc<[ScopeId]> = members.into();
        self.members.push(members.clone());
        self.sets.insert(members, set);
        set
    }
}
