//! Generates both sides of the seam from `wit/`.

mod calls;
mod types;

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use heck::{ToSnakeCase, ToUpperCamelCase};
use wit_parser::{Resolve, WorldItem};

use types::{Side, Writer};

const WIT: &str = "../../wit";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={WIT}");
    let wit = read_packages()?;
    let exported: Vec<_> = wit.worlds.iter().flat_map(|(_, world)| world.exports.values()).collect();
    let is_exported = |it| exported.iter().any(|item| matches!(item, WorldItem::Interface { id, .. } if *id == it));
    let (daemon, worker) = (Writer { wit: &wit, side: Side::Daemon }, Writer { wit: &wit, side: Side::Worker(0) });

    let [mut modules, mut cases, mut traits, mut arms, mut imports, mut links] = [const { String::new() }; 6];
    for (id, interface) in wit.interfaces.iter().filter(|(id, _)| !is_exported(*id)) {
        let name = interface.name.as_deref().ok_or("an interface has no name")?;
        let (module, case) = (name.to_snake_case(), name.to_upper_camel_case());
        let (mut served, mut linked) = (daemon.definitions(id), worker.definitions(id));
        if !interface.functions.is_empty() {
            served += &daemon.serve(id);
            linked += &worker.link(id);
            cases += &format!("{case}({module}::Request),\n");
            traits += &format!(" + {module}::Serve");
            arms += &format!("Self::{case}(request) => request.serve(host),\n");
            links += &format!("{module}::link(linker)?;\n");
        }
        modules += &format!("{}pub mod {module} {{\n{served}}}\n", types::docs(&interface.docs));
        imports += &format!("pub mod {module} {{\n{linked}}}\n");
    }
    let code = format!(
        "{modules}
/// What a plugin asks of the daemon.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Request {{
/// Drops a resource.
Close(u32),
{cases}}}

/// Serves every interface.
pub trait Serve: Sized{traits} {{
fn close(&mut self, handle: u32) -> Result<(), crate::Violation>;
}}

impl Request {{
pub fn serve(self, host: &mut impl Serve) -> Result<crate::Reply, crate::Violation> {{
match self {{
Self::Close(handle) => Ok(crate::Reply::new(&host.close(handle)?, Vec::new())),
{arms}}}
}}
}}

/// The worker's side: a module for each interface, and `link`. It needs `State` and the module `notices` in scope.
#[macro_export]
macro_rules! worker_imports {{ () => {{
{imports}
pub fn link(linker: &mut wasmtime::component::Linker<State>) -> wasmtime::Result<()> {{
{links}Ok(())
}}
}} }}
"
    );
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("contract.rs"), code)?)
}

fn read_packages() -> Result<Resolve, Box<dyn Error>> {
    let mut folders = fs::read_dir(WIT)?.map(|entry| entry.map(|it| it.path())).collect::<Result<Vec<_>, _>>()?;
    // The probes use the core package's types.
    folders.sort_by_key(|folder| (!folder.ends_with("plugin"), folder.clone()));
    let mut wit = Resolve::new();
    for folder in folders {
        wit.push_dir(&folder).map_err(|error| format!("{}: {error:#}", folder.display()))?;
    }
    Ok(wit)
}
