//! The modules and their classes, whose variables are roots.

use std::path::Path;
use std::rc::Rc;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashSet;

use super::census::{Heap, Object};
use super::classes::{Class, Kind};
use super::layout::{FUNCTION_CLOSURE, FUNCTION_GLOBALS, MODULE_DICT, TYPE_DICT};
use super::references::{attribute, target};
use super::roles::Role;
use crate::heap::graph::objects::{Hold, Target};
use crate::runtimes::python::libraries::is_library_source;

/// A worker that `multiprocessing` has spawned runs the script under the second.
const SCRIPT_NAMES: [&str; 2] = ["__main__", "__mp_main__"];

pub struct Namespace {
    /// A class's starts with its module's.
    pub name: String,
    /// The module or the class, or the dict itself if code runs in one that has no module.
    pub owner: Addr,
    pub dict: Addr,
    pub is_class: bool,
    /// A library's functions and classes are many and small, so they share a row of this name. The user's have none.
    pub definitions: Option<Rc<str>>,
}

#[derive(Default)]
pub struct Namespaces {
    /// A module comes after those that it imports from, so a variable is first seen where it was made.
    pub all: Vec<Namespace>,
    /// Their owners and their dicts.
    addresses: FxHashSet<Addr>,
    users_modules: FxHashSet<String>,
    users_classes: FxHashSet<Addr>,
}

impl Heap<'_> {
    fn text_in(self, dict: Addr, name: &str) -> Option<String> {
        self.name(self.look_up(dict, name)?).map(|text| text.to_string())
    }

    /// A decorator's wrapper or another closure is not one.
    pub fn is_plain_function(self, object: Object) -> bool {
        object.class.kind == Kind::Function && self.pointer(object.address + FUNCTION_CLOSURE).is_null()
    }

    /// The values of `sys.modules`, in each interpreter.
    fn imported_modules(self) -> Vec<Addr> {
        let mut modules = Vec::new();
        for module in self.live_objects().filter(|object| object.class.kind == Kind::Module) {
            let dict = self.pointer(module.address + MODULE_DICT);
            if self.is_named(dict, "sys")
                && let Some(table) =
                    self.look_up(dict, "modules").and_then(|table| self.of_kind(table, Kind::Dict))
            {
                self.for_each_item(table.address, |_, module| modules.push(module));
            }
        }
        modules.retain(|&module| self.of_kind(module, Kind::Module).is_some());
        modules
    }

    fn is_named(self, dict: Addr, name: &str) -> bool {
        self.text_in(dict, "__name__").as_deref() == Some(name)
    }

    /// A shutdown takes the modules out of `sys.modules`, and `sys` first. Their variables last until the collector comes,
    /// since their functions hold them, and another process may make the peak in that time. This gives each dict with its
    /// owner.
    fn modules_in_shutdown(self, imported: &[(Addr, Addr)]) -> Vec<(Addr, Addr)> {
        let mut reader = self.reader();
        let is_ending = reader.has_begun_shutdown() && reader.has_interpreter();
        if !is_ending || imported.iter().any(|&(_, dict)| self.is_named(dict, "sys")) {
            return Vec::new();
        }
        let all_of = |kind| self.live_objects().filter(move |object| object.class.kind == kind);
        let modules =
            all_of(Kind::Module).map(|module| (module.address, self.pointer(module.address + MODULE_DICT)));
        let globals =
            all_of(Kind::Function).map(|function| self.pointer(function.address + FUNCTION_GLOBALS));
        let mut found = Vec::from_iter(modules.chain(globals.map(|dict| (dict, dict))));
        let mut seen = FxHashSet::default();
        found.retain(|&(_, dict)| seen.insert(dict) && self.has_been_loaded(dict));
        found
    }

    /// A namespace with no loader, as one made for `exec` is, has never been a root, and may be garbage or a leak.
    fn has_been_loaded(self, dict: Addr) -> bool {
        let loader = self.of_kind(dict, Kind::Dict).and_then(|_| self.look_up(dict, "__loader__"));
        loader.is_some_and(|loader| self.object_at(loader).is_some()) || self.is_script(dict)
    }

    fn is_script(self, dict: Addr) -> bool {
        self.text_in(dict, "__name__").is_some_and(|name| SCRIPT_NAMES.contains(&name.as_str()))
    }

    /// A script loses its `__file__` when it has run to its end, but its loader keeps the path.
    fn file_of_module(self, dict: Addr) -> Option<String> {
        self.text_in(dict, "__file__").or_else(|| {
            let loader = self.of_kind(self.look_up(dict, "__loader__")?, Kind::Other)?;
            self.name(attribute(self, loader, "path")?).map(|path| path.to_string())
        })
    }
}

impl Namespaces {
    /// `running` are the globals of the functions that threads are in.
    pub fn find(heap: Heap, running: impl Iterator<Item = Addr>) -> Self {
        let mut modules = Vec::from_iter(
            heap.imported_modules().into_iter().map(|module| (module, heap.pointer(module + MODULE_DICT))),
        );
        modules.extend(heap.modules_in_shutdown(&modules));
        modules.sort_by_cached_key(|&(_, dict)| heap.is_script(dict));
        let mut namespaces = Self::default();
        for (owner, dict) in modules.into_iter().chain(running.map(|dict| (dict, dict))) {
            namespaces.add_module(owner, dict, heap);
        }
        for class in heap.census.classes.iter().filter(|class| class.is_written_in_python()) {
            let module = heap.text_in(heap.pointer(class.address + TYPE_DICT), "__module__");
            if module.is_none_or(|module| namespaces.users_modules.contains(&module)) {
                namespaces.users_classes.insert(class.address);
            }
        }
        namespaces
    }

    fn add(&mut self, namespace: Namespace) {
        if self.addresses.insert(namespace.dict) {
            self.addresses.insert(namespace.owner);
            self.all.push(namespace);
        }
    }

    fn add_module(&mut self, owner: Addr, dict: Addr, heap: Heap) {
        if self.addresses.contains(&dict) || heap.of_kind(dict, Kind::Dict).is_none() {
            return;
        }
        let Some(own_name) = heap.text_in(dict, "__name__") else { return };
        let file = heap.file_of_module(dict);
        let is_script = heap.is_script(dict);
        let is_users = file.as_deref().map_or(is_script, |file| !is_library_source(file));
        let package = own_name.split('.').next().unwrap_or_default();
        let definitions = (!is_users).then(|| Rc::from(format!("(definitions in {package})")));
        if is_users {
            self.users_modules.insert(own_name.clone());
        }
        // A script is known by its file.
        let stem =
            file.as_deref().filter(|_| is_script).and_then(|file| Path::new(file).file_stem()?.to_str());
        let name = stem.unwrap_or(&own_name).to_owned();
        self.add(Namespace {
            name: name.clone(),
            owner,
            dict,
            is_class: false,
            definitions: definitions.clone(),
        });

        heap.for_each_item(dict, |key, value| {
            let (Some(class), Some(key)) = (heap.of_kind(value, Kind::Type), heap.name(key)) else { return };
            let dict = heap.pointer(class.address + TYPE_DICT);
            if heap.of_kind(dict, Kind::Dict).is_some()
                && heap.text_in(dict, "__module__").as_ref() == Some(&own_name)
            {
                self.add(Namespace {
                    name: format!("{name}.{key}"),
                    owner: value,
                    dict,
                    is_class: true,
                    definitions: definitions.clone(),
                });
            }
        });
    }

    /// Whether its private attributes mean something to the user.
    pub fn is_users(&self, class: &Class) -> bool {
        self.users_classes.contains(&class.address)
    }

    /// Whether a dict's values are roots.
    pub fn has_roots(&self, dict: Addr) -> bool {
        self.addresses.contains(&dict)
    }

    /// Names, classes and modules are shared by design. To point to one is not to own it.
    #[inline]
    pub fn target(&self, object: Object, role: Role, hold: Hold) -> Target {
        let is_shared = match object.class.kind {
            Kind::Type | Kind::Code => true,
            Kind::Module | Kind::Dict => self.addresses.contains(&object.address),
            _ => object.is_interned,
        };
        let hold = if is_shared && hold == Hold::Sure { Hold::Incidental } else { hold };
        target(object.address, role, hold, object.is_leaf)
    }
}
