//! Expands the SDK's uses of `wit_bindgen::generate!`. Compiling that macro would be half of a project's first build.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use proc_macro2::{TokenStream, TokenTree};
use wit_bindgen_core::WorldGenerator;
use wit_bindgen_core::wit_parser::Resolve;
use wit_bindgen_rust::{Opts, WithOption};

use crate::Files;

const OPENING: &str = "wit_bindgen::generate!({";
const CLOSING: &str = "});";

/// Makes each such file of the SDK include its bindings, from the folder `generated` beside it.
pub fn expand_all(repository: &Path, files: &mut Files, out: &Path) -> Result<()> {
    let sdk = Path::new("plugins-wasm/sdk");
    for (path, source) in files.clone().into_iter().filter(|(path, _)| path.starts_with(sdk.join("src"))) {
        let text = fs::read_to_string(&source)?;
        let Some((before, rest)) = text.split_once(OPENING) else { continue };
        let (options, after) = rest.split_once(CLOSING).context("the macro has no end")?;
        let bindings = expand(options, &repository.join(sdk)).with_context(|| source.display().to_string())?;
        let generated = Path::new("generated").join(path.file_name().unwrap_or_default());
        let including = format!("{before}include!({generated:?});{after}");
        for (path, text) in [(path.with_file_name(&generated), bindings), (path, including)] {
            let copy = out.join(&path);
            fs::create_dir_all(copy.with_file_name(""))?;
            fs::write(&copy, text)?;
            files.insert(path, copy);
        }
    }
    Ok(())
}

fn expand(options: &str, sdk: &Path) -> Result<String> {
    let (mut resolve, mut packages, mut world) = (Resolve::default(), Vec::new(), None);
    let mut opts = Opts { format: true, ..Opts::default() };
    for (name, value) in entries(syn::parse_str(options)?) {
        match &*name {
            "path" => {
                for (path, _) in entries(value) {
                    packages.push(resolve.push_path(sdk.join(path))?.0);
                }
            }
            "inline" => packages = vec![resolve.push_str("inline", &word(value))?],
            "world" => world = Some(word(value)),
            "with" => {
                opts.with.extend(entries(value).into_iter().map(|(wit, rust)| (wit, WithOption::Path(word(rust)))))
            }
            "additional_derives" => opts.additional_derive_attributes.extend(entries(value).into_iter().map(|it| it.0)),
            "default_bindings_module" => opts.default_bindings_module = Some(word(value)),
            "generate_all" => opts.generate_all = true,
            "generate_unused_types" => opts.generate_unused_types = word(value) == "true",
            "pub_export_macro" => opts.pub_export_macro = word(value) == "true",
            _ => bail!("add the option {name} to {}", file!()),
        }
    }
    let world = resolve.select_world(&packages, world.as_deref())?;
    let mut files = wit_bindgen_core::Files::default();
    opts.build().generate(&mut resolve, world, &mut files)?;
    Ok(String::from_utf8(files.iter().next().context("nothing was generated")?.1.into())?)
}

/// Splits `a: b, c`, bracketed or not, into each name and its value.
fn entries(list: TokenStream) -> Vec<(String, TokenStream)> {
    let tokens: Vec<TokenTree> = list.into_iter().collect();
    if let [TokenTree::Group(group)] = &tokens[..] {
        return entries(group.stream());
    }
    let entries = tokens.split(|token| matches!(token, TokenTree::Punct(mark) if mark.as_char() == ','));
    entries
        .filter_map(|entry| Some((word(entry.first()?.clone().into()), entry.iter().skip(2).cloned().collect())))
        .collect()
}

/// A string's content, or else the tokens as they stand.
fn word(tokens: TokenStream) -> String {
    syn::parse2::<syn::LitStr>(tokens.clone()).map_or_else(|_| tokens.to_string(), |text| text.value())
}
