//! Generates the C SDK's bindings, so that a C plugin can call all that the WIT has.

#[path = "../src/c/world.rs"]
mod world;

use std::fs;
use std::path::Path;

use anyhow::Result;
use wit_bindgen_core::wit_parser::{Resolve, UnresolvedPackageGroup, WorldId};

use crate::Files;

/// `plugin build` embeds the component's type itself, so the object file that would define this is not needed. And the
/// warnings that an author turns on are for their own code.
const PROLOGUE: &str = "#pragma clang diagnostic ignored \"-Weverything\"\n\
                        void __component_type_object_force_link_hp(void) {}\n";

pub fn add(repository: &Path, files: &mut Files, out: &Path) -> Result<()> {
    let (mut resolve, world) = world::read(&repository.join("wit"))?;
    let short_names = resolve.interfaces.iter().filter_map(|(id, interface)| {
        Some((resolve.id_of(id)?, format!("hp_{}", interface.name.as_ref()?.replace('-', "_"))))
    });
    let options = wit_bindgen_c::Opts { no_object_file: true, rename: short_names.collect(), ..Default::default() };
    let mut generated = wit_bindgen_core::Files::default();
    options.build().generate(&mut resolve, world, &mut generated)?;

    let mut add = |path: &str, text: &str| {
        let copy = out.join(path.replace('/', "-"));
        files.insert(path.into(), copy.clone());
        fs::write(copy, text)
    };
    for (name, bytes) in generated.iter() {
        let text = str::from_utf8(bytes)?;
        if name == "hp.h" {
            // The SDK frees the host's answers itself. These functions would miss some of their lists.
            let for_authors: Vec<&str> = text.split("\n\n").filter(|part| !part.contains("_free(")).collect();
            add("include/hiprofiler_wit.h", &for_authors.join("\n\n"))?;
            add("src/generated/hp.h", text)?;
        } else {
            add("src/generated/hp.c", &format!("{PROLOGUE}{text}"))?;
        }
    }
    Ok(())
}
