//! rustdoc's types and generics as Rust. Each function gives `None` for what no program could write.

use rustdoc_types::{
    AssocItemConstraintKind, Crate, GenericArg, GenericArgs, GenericBound, GenericParamDefKind,
    Generics, Path, PreciseCapturingArg, Term, TraitBoundModifier, Type, WherePredicate,
};

use super::names::Names;

pub(super) struct Syntax<'a> {
    pub(super) library: &'a Crate,
    pub(super) names: &'a Names,
    /// What `Self` stands for, outside a trait.
    pub(super) this: Option<String>,
}

fn joined(parts: impl IntoIterator<Item = Option<String>>, separator: &str) -> Option<String> {
    Some(parts.into_iter().collect::<Option<Vec<_>>>()?.join(separator))
}

fn angled(list: &str) -> String {
    if list.is_empty() { String::new() } else { format!("<{list}>") }
}

impl Syntax<'_> {
    pub(super) fn of(&self, type_: &Type) -> Option<String> {
        Some(match type_ {
            Type::ResolvedPath(path) => self.trait_with(path, [])?,
            Type::Generic(name) if name == "Self" => self.this.clone().unwrap_or(name.clone()),
            Type::Primitive(name) if name == "never" => "!".into(),
            Type::Generic(name) | Type::Primitive(name) => name.clone(),
            Type::Tuple(types) => {
                format!("({})", joined(types.iter().map(|it| Some(self.of(it)? + ",")), " ")?)
            }
            Type::Slice(inner) => format!("[{}]", self.of(inner)?),
            Type::Array { type_, len } => format!("[{}; {len}]", self.of(type_)?),
            Type::ImplTrait(bounds) => format!("impl {}", self.bounds(bounds)?),
            Type::DynTrait(object) => {
                let traits = object.traits.iter().map(|it| self.trait_with(&it.trait_, []));
                format!("dyn {}", joined(traits.chain(object.lifetime.clone().map(Some)), " + ")?)
            }
            Type::BorrowedRef { lifetime, is_mutable, type_ } => {
                let lifetime = lifetime.as_ref().map(|it| format!("{it} ")).unwrap_or_default();
                let (mutable, inner) = (if *is_mutable { "mut " } else { "" }, self.of(type_)?);
                match **type_ {
                    Type::ImplTrait(_) | Type::DynTrait(_) => {
                        format!("&{lifetime}{mutable}({inner})")
                    }
                    _ => format!("&{lifetime}{mutable}{inner}"),
                }
            }
            other => panic!("teach the witnesses this kind of type: {other:?}"),
        })
    }

    /// A path with its arguments, and with these associated types.
    pub(super) fn trait_with<'t>(
        &self,
        path: &Path,
        associated: impl IntoIterator<Item = (&'t str, &'t Type)>,
    ) -> Option<String> {
        let name = self.names.public_path(&self.library.paths.get(&path.id)?.path)?;
        let binding = |name: &str, type_| Some(format!("{name} = {}", self.of(type_)?));
        let mut arguments = Vec::new();
        match path.args.as_deref() {
            Some(GenericArgs::AngleBracketed { args, constraints }) => {
                arguments.extend(args.iter().map(|argument| match argument {
                    GenericArg::Lifetime(name) => Some(name.clone()),
                    GenericArg::Type(type_) => self.of(type_),
                    GenericArg::Const(constant) => Some(constant.expr.clone()),
                    GenericArg::Infer => Some("_".into()),
                }));
                arguments.extend(constraints.iter().map(|it| match &it.binding {
                    AssocItemConstraintKind::Equality(Term::Type(type_)) => {
                        binding(&it.name, type_)
                    }
                    other => panic!("teach the witnesses this constraint: {other:?}"),
                }));
            }
            Some(GenericArgs::Parenthesized { inputs, output }) => {
                let output = output.as_ref().map_or(Some("()".into()), |it| self.of(it))?;
                let inputs = joined(inputs.iter().map(|it| self.of(it)), ", ")?;
                return Some(format!("{name}({inputs}) -> {output}"));
            }
            _ => {}
        }
        arguments.extend(
            associated.into_iter().map(|(name, it)| Some(format!("{name} = {}", self.of(it)?))),
        );
        Some(name + &angled(&joined(arguments, ", ")?))
    }

    fn bounds(&self, bounds: &[GenericBound]) -> Option<String> {
        let bound = |bound: &GenericBound| match bound {
            GenericBound::TraitBound { trait_, modifier, .. } => {
                let maybe = if *modifier == TraitBoundModifier::Maybe { "?" } else { "" };
                Some(format!("{maybe}{}", self.trait_with(trait_, [])?))
            }
            GenericBound::Outlives(lifetime) => Some(lifetime.clone()),
            GenericBound::Use(captured) => {
                let name = |(PreciseCapturingArg::Lifetime(it)
                            | PreciseCapturingArg::Param(it)): &_| {
                    Some(it.clone())
                };
                Some(format!("use<{}>", joined(captured.iter().map(name), ", ")?))
            }
        };
        joined(bounds.iter().map(bound), " + ")
    }

    /// The parameters of all these in angle brackets, and a `where` clause with all their bounds.
    pub(super) fn generics(&self, all: &[&Generics]) -> Option<(String, String)> {
        let (mut lifetimes, mut others, mut clauses) = (Vec::new(), Vec::new(), Vec::new());
        for parameter in all.iter().flat_map(|it| &it.params) {
            let name = &parameter.name;
            match &parameter.kind {
                GenericParamDefKind::Lifetime { .. } => lifetimes.push(name.clone()),
                // It stands in the argument's own type.
                GenericParamDefKind::Type { is_synthetic: true, .. } => {}
                GenericParamDefKind::Type { bounds, .. } => {
                    others.push(format!("{name}: {}", self.bounds(bounds)?))
                }
                GenericParamDefKind::Const { type_, .. } => {
                    others.push(format!("const {name}: {}", self.of(type_)?))
                }
            }
        }
        for predicate in all.iter().flat_map(|it| &it.where_predicates) {
            clauses.push(match predicate {
                WherePredicate::BoundPredicate { type_, bounds, .. } => {
                    format!("{}: {}", self.of(type_)?, self.bounds(bounds)?)
                }
                WherePredicate::LifetimePredicate { lifetime, outlives } => {
                    format!("{lifetime}: {}", outlives.join(" + "))
                }
                other => panic!("teach the witnesses this predicate: {other:?}"),
            });
        }
        let clause = if clauses.is_empty() {
            String::new()
        } else {
            format!(" where {}", clauses.join(", "))
        };
        Some((angled(&[lifetimes, others].concat().join(", ")), clause))
    }

    /// A type's name with its own parameters.
    pub(super) fn applied(&self, path: &str, generics: &Generics) -> String {
        let names = Vec::from_iter(generics.params.iter().map(|it| it.name.as_str()));
        format!("{path}{}", angled(&names.join(", ")))
    }

    /// The parameters that a caller may have named, so their number and order must stay too.
    pub(super) fn turbofish(&self, generics: &Generics) -> String {
        let named = generics.params.iter().filter(|it| {
            !matches!(
                it.kind,
                GenericParamDefKind::Lifetime { .. }
                    | GenericParamDefKind::Type { is_synthetic: true, .. }
            )
        });
        match Vec::from_iter(named.map(|it| it.name.as_str())).join(", ").as_str() {
            "" => String::new(),
            names => format!("::<{names}>"),
        }
    }
}
