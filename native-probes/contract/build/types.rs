//! WIT's types in Rust. Each side has its own, and the two have one form on the wire.

use std::collections::BTreeSet;

use heck::{ToSnakeCase, ToUpperCamelCase};
use wit_parser::{Docs, Handle, InterfaceId, Resolve, Type, TypeDefKind as Kind, TypeId, TypeOwner};

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    /// Has the latest form of each type.
    Daemon,
    /// Has the form that a plugin knows which was built against this minor version of the package.
    Worker(u64),
}

#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub wit: &'a Resolve,
    pub side: Side,
}

/// A field of a record, or a case of an enum or a variant.
pub struct Member<'a> {
    pub name: &'a str,
    pub ty: Option<Type>,
    docs: &'a Docs,
    /// The minor version that added it. WIT has no `@since` for members, so their comment says "Since 1.2.0."
    since: u64,
}

pub fn docs(docs: &Docs) -> String {
    docs.contents.as_ref().map(|text| format!("#[doc = {text:?}]\n")).unwrap_or_default()
}

impl<'a> Writer<'a> {
    /// What a type is, behind any `use` or alias. `None` for a primitive.
    pub fn kind(self, ty: Type) -> Option<(TypeId, &'a Kind)> {
        let Type::Id(id) = ty else { return None };
        match &self.wit.types[id].kind {
            Kind::Type(other) => self.kind(*other),
            kind => Some((id, kind)),
        }
    }

    pub fn members(self, ty: Type) -> Vec<Member<'a>> {
        let member = |name: &'a String, ty, docs: &'a Docs| {
            let version = docs.contents.as_deref().and_then(|text| text.split_once("Since 1.")?.1.split_once('.'));
            Member { name, ty, docs, since: version.map_or(0, |(minor, _)| minor.parse().expect("a minor version")) }
        };
        let mut members: Vec<_> = match self.kind(ty) {
            Some((_, Kind::Record(it))) => it.fields.iter().map(|it| member(&it.name, Some(it.ty), &it.docs)).collect(),
            Some((_, Kind::Variant(it))) => it.cases.iter().map(|it| member(&it.name, it.ty, &it.docs)).collect(),
            Some((_, Kind::Enum(it))) => it.cases.iter().map(|it| member(&it.name, None, &it.docs)).collect(),
            _ => Vec::new(),
        };
        if let Some([early, _]) = members.array_windows().find(|[a, b]| a.since > b.since) {
            panic!("`{}` is newer than what follows it: put it at the end", early.name);
        }
        members.retain(|member| !matches!(self.side, Side::Worker(minor) if member.since > minor));
        members
    }

    fn parts(self, ty: Type) -> Vec<Type> {
        match self.kind(ty) {
            Some((_, Kind::List(part) | Kind::Option(part))) => vec![*part],
            Some((_, Kind::Result(result))) => result.ok.into_iter().chain(result.err).collect(),
            Some((_, Kind::Tuple(tuple))) => tuple.types.clone(),
            _ => self.members(ty).iter().filter_map(|member| member.ty).collect(),
        }
    }

    fn holds(self, ty: Type, is_wanted: &dyn Fn(Type, Option<&Kind>) -> bool) -> bool {
        is_wanted(ty, self.kind(ty).map(|it| it.1)) || self.parts(ty).into_iter().any(|it| self.holds(it, is_wanted))
    }

    /// The latest minor version that changed this form of the type.
    pub fn revision(self, ty: Type) -> u64 {
        let inside = self.parts(ty).into_iter().map(|part| self.revision(part));
        self.members(ty).iter().map(|member| member.since).chain(inside).max().unwrap_or(0)
    }

    fn is_flat(self, ty: Type) -> bool {
        !self.holds(ty, &|ty, kind| match kind {
            Some(kind) => !matches!(kind, Kind::Record(_) | Kind::Enum(_)),
            None => matches!(ty, Type::Bool | Type::Char | Type::String | Type::F32 | Type::F64),
        })
    }

    /// The element of a list that crosses the seam as plain bytes: `u8`, or a flat record.
    pub fn packed_element(self, ty: Type) -> Option<Type> {
        let Some((_, &Kind::List(element))) = self.kind(ty) else { return None };
        let is_packed = self.is_flat(element) && matches!(self.kind(element), Some((_, Kind::Record(_))));
        assert!(!is_packed || self.revision(element) == 0, "a flat record in a list has a fixed size in cassettes");
        (is_packed || element == Type::U8).then_some(element)
    }

    fn has_default(self, ty: Type) -> bool {
        match self.kind(ty) {
            Some((_, Kind::Variant(variant))) => variant.cases[0].ty.is_none(),
            Some((_, Kind::Record(_) | Kind::Tuple(_))) => self.parts(ty).into_iter().all(|it| self.has_default(it)),
            kind => !matches!(kind, Some((_, Kind::Result(_)))),
        }
    }

    /// The Rust for a type. `on_the_wire` gives it as serde is to see it, where no field's attribute can say so.
    pub fn rust(self, ty: Type, on_the_wire: bool) -> String {
        let part = |ty: Option<Type>| ty.map_or("()".into(), |ty| self.rust(ty, on_the_wire));
        let Some((id, kind)) = self.kind(ty) else {
            return match ty {
                Type::String => "String".into(),
                Type::Id(alias) => part(if let Kind::Type(to) = self.wit.types[alias].kind { Some(to) } else { None }),
                primitive => format!("{primitive:?}").replace('S', "i").to_lowercase(),
            };
        };
        match kind {
            Kind::List(Type::U8) if on_the_wire => "serde_bytes::ByteBuf".into(),
            Kind::List(element) => format!("Vec<{}>", part(Some(*element))),
            Kind::Option(some) => format!("Option<{}>", part(Some(*some))),
            Kind::Result(result) => format!("Result<{}, {}>", part(result.ok), part(result.err)),
            Kind::Tuple(tuple) => {
                format!("({})", String::from_iter(tuple.types.iter().map(|it| part(Some(*it)) + ",")))
            }
            Kind::Handle(_) if on_the_wire || self.side == Side::Daemon => "u32".into(),
            Kind::Handle(Handle::Own(of) | Handle::Borrow(of)) => {
                format!("wasmtime::component::Resource<{}>", part(Some(Type::Id(*of))))
            }
            Kind::Record(_) | Kind::Variant(_) | Kind::Enum(_) | Kind::Resource => {
                let TypeOwner::Interface(owner) = self.wit.types[id].owner else { panic!("a world defines a type") };
                let module = self.wit.interfaces[owner].name.as_deref().unwrap_or_default().to_snake_case();
                format!("super::{module}::{}", self.name(id))
            }
            other => panic!("the seam cannot carry WIT's `{}`", other.as_str()),
        }
    }

    fn name(self, id: TypeId) -> String {
        let name = self.wit.types[id].name.as_deref().unwrap_or_default().to_upper_camel_case();
        match self.revision(Type::Id(id)) {
            minor if minor > 0 && self.side != Side::Daemon => format!("{name}_1_{minor}"),
            _ => name,
        }
    }

    /// The minor version of an interface's package.
    pub fn minor(self, interface: InterfaceId) -> u64 {
        let package = &self.wit.packages[self.wit.interfaces[interface].package.expect("a package")].name;
        package.version.as_ref().filter(|version| version.major == 1).expect("a version 1.N.0").minor
    }

    /// The types of an interface. A worker gets every form that each has had.
    pub fn definitions(self, interface: InterfaceId) -> String {
        let (latest, mut definitions) = (self.minor(interface), BTreeSet::new());
        for (name, &id) in &self.wit.interfaces[interface].types {
            if self.side == Side::Daemon {
                let is_early = self.members(Type::Id(id)).iter().any(|member| member.since > latest);
                assert!(!is_early, "`{name}` has a member that is newer than its package: raise the package's version");
                definitions.extend(self.definition(id));
            } else {
                let forms = (0..=latest).map(|minor| Self { side: Side::Worker(minor), ..self });
                definitions.extend(forms.filter_map(|form| form.definition(id)));
            }
        }
        String::from_iter(definitions)
    }

    fn definition(self, id: TypeId) -> Option<String> {
        let (ty, name, is_worker) = (Type::Id(id), self.name(id), self.side != Side::Daemon);
        let (keyword, class) = match self.wit.types[id].kind {
            Kind::Record(_) => ("struct", "record"),
            Kind::Variant(_) => ("enum", "variant"),
            Kind::Enum(_) => ("enum", "enum"),
            Kind::Resource if is_worker => return Some(format!("pub enum {name} {{}}\n")),
            _ => return None,
        };
        let has_default = !is_worker && self.has_default(ty);
        let derives = [
            ("Clone, serde::Serialize, serde::Deserialize", true),
            ("Copy", !self.holds(ty, &|ty, kind| ty == Type::String || matches!(kind, Some(Kind::List(_))))),
            ("Debug, PartialEq", !is_worker),
            ("Eq, Hash", !is_worker && !self.holds(ty, &|ty, _| matches!(ty, Type::F32 | Type::F64))),
            ("Default", has_default),
            ("wasmtime::component::ComponentType, wasmtime::component::Lift, wasmtime::component::Lower", is_worker),
        ];
        let derives = Vec::from_iter(derives.iter().filter(|it| it.1).map(|it| it.0)).join(", ");
        let mut code = format!("{}#[derive({derives})]\n", docs(&self.wit.types[id].docs));
        if is_worker {
            code += &format!("#[component({class})]\n{}", if class == "enum" { "#[repr(u8)]\n" } else { "" });
        }
        code += &format!("pub {keyword} {name} {{\n");
        let mut declarations = Vec::new();
        for (index, member) in self.members(ty).into_iter().enumerate() {
            code += &if is_worker { format!("#[component(name = {:?})]\n", member.name) } else { docs(member.docs) };
            let payload = member.ty.map(|ty| self.rust(ty, false));
            let (prefix, declaration) = match (class, payload) {
                ("record", Some(payload)) => {
                    code += match member.ty.and_then(|ty| self.packed_element(ty)) {
                        Some(Type::U8) => "#[serde(with = \"serde_bytes\")] ",
                        Some(_) => "#[serde(with = \"hiprofiler_channel::flat\")] ",
                        None => "",
                    };
                    let is_optional = member.since > 0 && !is_worker;
                    let prefix = if is_optional { "#[serde(default)] pub " } else { "pub " };
                    (prefix, format!("r#{}: {payload}", member.name.to_snake_case()))
                }
                (_, payload) => {
                    let payload = payload.map(|payload| format!("({payload})")).unwrap_or_default();
                    let prefix = if has_default && index == 0 { "#[default] " } else { "" };
                    (prefix, member.name.to_upper_camel_case() + &payload)
                }
            };
            code += &format!("{prefix}{declaration},\n");
            declarations.push(declaration);
        }
        code += "}\n";
        if self.is_flat(ty) {
            code += &format!("hiprofiler_channel::flat_{class}!({name} {{ {} }});\n", declarations.join(", "));
        }
        Some(code)
    }
}
