//! Each part of the page has a `types.ts`, which a test of its server keeps equal to the Rust types.

use std::any::TypeId;
use std::collections::{BTreeSet, HashSet};

use ts_rs::{Config, TS, TypeVisitor};

const HEAD: &str =
    "// Generated from the Rust types. `UPDATE_DOCS=1 scripts/test the_page_has_these_types` writes it.\n";

struct Declarations {
    config: Config,
    seen: HashSet<TypeId>,
    texts: BTreeSet<String>,
}

impl TypeVisitor for Declarations {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        if self.seen.insert(TypeId::of::<T>()) {
            self.texts.extend(T::output_path().map(|_| format!("\nexport {}\n", T::decl(&self.config))));
            T::visit_generics(self);
            T::visit_dependencies(self);
        }
    }
}

/// Panics unless the part's file declares `Roots` and all that they hold.
pub fn check<Roots: TS + 'static>(part: &str) {
    let config = Config::new().with_large_int("number");
    let mut declarations = Declarations { config, seen: HashSet::new(), texts: BTreeSet::new() };
    declarations.visit::<Roots>();
    let wanted = HEAD.to_owned() + &String::from_iter(declarations.texts).replace(" \n", "\n");
    let path = format!("{}/../page/src/{part}/types.ts", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &wanted).expect("the sources can be written");
    }
    assert!(std::fs::read_to_string(&path).is_ok_and(|found| found == wanted), "{path} is stale: see its first line");
}
