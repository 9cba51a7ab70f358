//! WIT's functions: how the worker asks, and how the daemon answers.

use heck::{ToSnakeCase, ToUpperCamelCase};
use wit_parser::{Function, FunctionKind, InterfaceId, Type, TypeDefKind as Kind};

use crate::types::{Side, Writer, docs};

/// `NAME-packed` is the same request as `NAME`, and returns a tuple of its record and that record's bulk, which then
/// costs one copy: wasmtime stores a list of records field by field.
const PACKED: &str = "-packed";

/// `[method]tracer.read` is `tracer_read`.
fn method_name(function: &Function) -> String {
    let name = function.name.rsplit(']').next().unwrap_or_default().trim_end_matches(PACKED).to_snake_case();
    if matches!(function.kind, FunctionKind::Constructor(_)) { name + "_new" } else { name }
}

fn parameters(function: &Function) -> impl Iterator<Item = (String, Type)> {
    let name = |name: &str| if name == "self" { "handle".into() } else { format!("r#{}", name.to_snake_case()) };
    function.params.iter().map(move |parameter| (name(&parameter.name), parameter.ty))
}

impl Writer<'_> {
    /// The `T` of `result<T, error>`, where `_` is `None`.
    fn success(self, result: Type) -> Option<Option<Type>> {
        if let Some((_, Kind::Result(result))) = self.kind(result) { Some(result.ok) } else { None }
    }

    /// The field of a result that travels as the frame's bulk, and whether it is of bytes already.
    fn bulk(self, result: Type) -> Option<(String, bool)> {
        let record = self.success(result)?.filter(|&ty| matches!(self.kind(ty), Some((_, Kind::Record(_)))))?;
        self.members(record).iter().find_map(|field| {
            Some((format!("it.r#{}", field.name.to_snake_case()), self.packed_element(field.ty?)? == Type::U8))
        })
    }

    /// `Request` and `Serve`.
    pub fn serve(self, interface: InterfaceId) -> String {
        let [mut cases, mut methods, mut arms] = [const { String::new() }; 3];
        for function in self.wit.interfaces[interface].functions.values().filter(|it| !it.name.ends_with(PACKED)) {
            let Some(result) = function.result else { continue };
            let (method, name) = (method_name(function), &function.name);
            assert!(self.revision(result) == 0, "earlier plugins would not know what {name} returns: add a function");
            let case = method.to_upper_camel_case();
            let names = String::from_iter(parameters(function).map(|(name, _)| name + ", "));
            let typed = parameters(function).map(|(name, ty)| format!("{name}: {}, ", self.rust(ty, false)));
            let (typed, call) = (String::from_iter(typed), format!("host.{method}({names})"));
            let (returned, reply) = match self.success(result) {
                Some(value) => {
                    let take_bulk = match self.bulk(result) {
                        Some((field, true)) => format!("std::mem::take(&mut {field})"),
                        Some((field, false)) => {
                            format!("hiprofiler_channel::flat::pack(&std::mem::take(&mut {field}))")
                        }
                        None => "Vec::new()".into(),
                    };
                    let value = value.map_or("()".into(), |ty| self.rust(ty, true));
                    (format!("crate::Answer<{value}>"), format!("crate::Reply::of({call}, |it| {take_bulk})"))
                }
                None => (
                    format!("Result<{}, crate::Violation>", self.rust(result, true)),
                    format!("Ok(crate::Reply::new(&{call}?, Vec::new()))"),
                ),
            };
            cases += &format!("{case} {{ {typed}}},\n");
            methods += &format!("{}fn {method}(&mut self, {typed}) -> {returned};\n", docs(&function.docs));
            arms += &format!("Self::{case} {{ {names}}} => {reply},\n");
        }
        format!(
            "#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Request {{
{cases}}}
pub trait Serve {{
/// Called before each of the others. Fails if the plugin's manifest asks for nothing of this interface.
fn admit(&self) -> Result<(), crate::Violation>;
{methods}}}
impl Request {{
pub fn serve(self, host: &mut impl Serve) -> Result<crate::Reply, crate::Violation> {{
host.admit()?;
match self {{
{arms}}}
}}
}}
"
        )
    }

    /// `link`, which offers the interface under each version that its package has had.
    pub fn link(self, id: InterfaceId) -> String {
        let (interface, latest) = (&self.wit.interfaces[id], self.minor(id));
        let mut body = String::new();
        for (name, &ty) in interface.types.iter().filter(|it| matches!(self.wit.types[*it.1].kind, Kind::Resource)) {
            let ty = self.rust(Type::Id(ty), false);
            body += &format!(
                "instance.resource({name:?}, wasmtime::component::ResourceType::host::<{ty}>(), \
                 |mut store, handle| store.data_mut().release::<{ty}>(handle))?;\n"
            );
        }
        for function in interface.functions.values() {
            let import = |minor| Self { side: Side::Worker(minor), ..self }.import(id, function);
            let forms: Vec<_> = (0..=latest).map(|minor| (minor, import(minor))).collect();
            for same in forms.chunk_by(|a, b| a.1 == b.1) {
                let ((first, import), (last, _)) = (&same[0], &same[same.len() - 1]);
                let name = &function.name;
                body += &format!("if let {first}..={last} = minor {{ instance.func_wrap({name:?}, {import})?; }}\n");
            }
        }
        let name = self.wit.id_of(id).unwrap_or_default();
        let name = name.split('@').next().unwrap_or_default();
        format!(
            "pub fn link(linker: &mut wasmtime::component::Linker<super::State>) -> wasmtime::Result<()> {{
for minor in 0..={latest} {{
let mut instance = linker.instance(&format!(\"{name}@1.{{}}.0\", minor))?;
{body}}}
Ok(())
}}
"
        )
    }

    fn import(self, id: InterfaceId, function: &Function) -> String {
        let (interface, method) = (&self.wit.interfaces[id], method_name(function));
        let Some(result) = function.result else { return format!("super::notices::{method}") };
        let argument = |(name, ty)| match self.kind(ty) {
            Some((_, Kind::Handle(_))) => format!("{name}.rep(), "),
            _ => format!("{name}, "),
        };
        let arguments = match String::from_iter(parameters(function).map(argument)) {
            arguments if arguments.is_empty() => "[(); 0]".into(),
            arguments => format!("({arguments})"),
        };
        let names = String::from_iter(parameters(function).map(|(name, _)| name + ", "));
        let types = String::from_iter(parameters(function).map(|(_, ty)| self.rust(ty, false) + ", "));
        let (sent, conversion) = match (function.name.strip_suffix(PACKED), self.bulk(result)) {
            (Some(plain), _) => (interface.functions[plain].result.unwrap_or(result), "it.map(|it| (it, bulk))".into()),
            (None, Some((field, is_bytes))) => {
                let list = if is_bytes { "bulk" } else { "super::unpack(&bulk)?" };
                (
                    result,
                    format!("match it {{ Ok(mut it) if !bulk.is_empty() => {{ {field} = {list}; Ok(it) }} it => it }}"),
                )
            }
            (None, None) => (result, self.off_the_wire(result)),
        };
        let [interface, case] = [interface.name.as_deref().unwrap_or_default(), &method].map(str::to_upper_camel_case);
        format!(
            "|mut store: wasmtime::StoreContextMut<'_, super::State>, ({names}): ({types})| {{
let state = store.data_mut();
let (it, bulk): ({}, _) = state.ask({interface:?}, {case:?}, {arguments})?;
let it: {} = {conversion};
state.check_handles().map(|()| (it,))
}}",
            self.rust(sent, true),
            self.rust(result, false),
        )
    }

    /// An expression that makes `it`, as serde gave it, into what wasmtime takes.
    fn off_the_wire(self, ty: Type) -> String {
        match self.kind(ty).filter(|_| self.rust(ty, true) != self.rust(ty, false)) {
            Some((_, Kind::Handle(_))) => "state.resource(it)".into(),
            Some((_, Kind::List(Type::U8))) => "it.into_vec()".into(),
            Some((_, Kind::List(part))) => format!("it.into_iter().map(|it| {}).collect()", self.off_the_wire(*part)),
            Some((_, Kind::Option(part) | Kind::Result(wit_parser::Result_ { ok: Some(part), .. }))) => {
                format!("it.map(|it| {})", self.off_the_wire(*part))
            }
            _ => "it".into(),
        }
    }
}
