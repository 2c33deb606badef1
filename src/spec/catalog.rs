//! The names that a configuration gives meaning to: resources, profiles and partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use allotter_actors::model::{
    PartitionConfig, RESOURCES_MAX, ResourceId, ResourceSet, Resources, UNLIMITED,
};

use super::limits::ResourceSpec;
use super::wording::{quoted, suggest};
use super::{Amounts, FieldError, Kind, Limits, Quantity, Within, names, pods};

/// The built-in resources, in the order of their ids.
const BUILT_IN: [(&str, Kind); ResourceId::BUILT_IN] =
    [("cpu", Kind::Cpu), ("memory", Kind::Bytes), ("gpu", Kind::Device), ("slots", Kind::Count)];

/// A smaller request for memory, unless it is 0, is a slip of the unit.
pub(super) const MEMORY_REQUEST_MIN: i64 = 1 << 20;

/// Amounts by resource name, in millicores, bytes, thousandths of a device or whole counts.
pub type BaseUnits = BTreeMap<Arc<str>, i64>;

#[derive(Clone, Debug, PartialEq)]
struct Resource {
    name: Arc<str>,
    kind: Kind,
    limits: Limits,
    /// Whether the resource was found in a Kubernetes cluster, and is not in the configuration.
    undeclared: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Catalog {
    /// The resources, indexed by id.
    resources: Vec<Resource>,
    pub(super) profiles: BTreeMap<String, Resources>,
    pub(super) partitions: Vec<Arc<str>>,
    /// Whether tasks stand for pods, so that messages use Kubernetes' words.
    pub(super) is_for_pods: bool,
}

impl Default for Catalog {
    fn default() -> Self {
        let resource = |(name, kind): (&str, Kind)| Resource {
            name: name.into(),
            kind,
            limits: Limits::default(),
            undeclared: false,
        };
        let mut catalog = Self {
            resources: BUILT_IN.map(resource).into(),
            profiles: BTreeMap::new(),
            partitions: vec![PartitionConfig::DEFAULT_NAME.into()],
            is_for_pods: false,
        };
        catalog.compute_profiles();
        catalog
    }
}

impl Catalog {
    /// Every resource, the built-in ones first.
    pub fn ids(&self) -> impl Iterator<Item = ResourceId> + use<> {
        ResourceId::all().take(self.resources.len())
    }

    pub fn id(&self, name: &str) -> Result<ResourceId, FieldError> {
        self.find(name).ok_or_else(|| FieldError::unknown("resource", name, self.names()))
    }

    pub(super) fn find(&self, name: &str) -> Option<ResourceId> {
        self.ids().find(|&id| **self.name(id) == *name)
    }

    pub(super) fn is_undeclared(&self, id: ResourceId) -> bool {
        self.resources[id.index()].undeclared
    }

    pub fn name(&self, id: ResourceId) -> &Arc<str> {
        &self.resources[id.index()].name
    }

    pub fn kind(&self, id: ResourceId) -> Kind {
        self.resources[id.index()].kind
    }

    pub fn limits(&self, id: ResourceId) -> &Limits {
        &self.resources[id.index()].limits
    }

    pub fn device_kinds(&self) -> ResourceSet {
        self.ids().filter(|&id| self.kind(id) == Kind::Device).collect()
    }

    /// For JSON: the amounts that are not zero. Slots that nothing bounds are left out.
    pub fn amounts(&self, resources: &Resources) -> BaseUnits {
        listed(resources).map(|(id, amount)| (self.name(id).clone(), amount)).collect()
    }

    /// For people: `500m`, `1.5Gi`.
    pub fn show(&self, id: ResourceId, amount: i64) -> String {
        self.kind(id).show(amount)
    }

    /// For people: `cpu 2, memory 4Gi`.
    pub fn show_all(&self, resources: &Resources) -> String {
        let show = |(id, amount)| format!("{} {}", self.name(id), self.show(id, amount));
        listed(resources).map(show).collect::<Vec<_>>().join(", ")
    }

    /// The partition of this name, or `default` for none.
    pub fn partition(&self, name: Option<&str>) -> Result<Arc<str>, FieldError> {
        let name = name.unwrap_or(PartitionConfig::DEFAULT_NAME);
        let found = self.partitions.iter().find(|known| ***known == *name).cloned();
        found.ok_or_else(|| self.unknown_partition(name))
    }

    pub(super) fn unknown_partition(&self, name: &str) -> FieldError {
        let known = self.partitions.iter().map(|name| &**name);
        FieldError::unknown("partition", name, known).within("partition")
    }

    /// Reads each amount with `read`, and names the resource in any error.
    pub(super) fn read_each<T, C: FromIterator<(ResourceId, T)>>(
        &self,
        amounts: &Amounts,
        read: impl Fn(ResourceId, &Quantity) -> Result<T, FieldError>,
    ) -> Result<C, FieldError> {
        let entry = |(name, quantity): (&str, &Quantity)| {
            self.declared_id(name).and_then(|id| Ok((id, read(id, quantity)?))).within(name)
        };
        amounts.iter().map(entry).collect()
    }

    /// A file that leant on what the cluster has would reload, and then fail at the next start.
    fn declared_id(&self, name: &str) -> Result<ResourceId, FieldError> {
        if let Some(id) = self.find(name).filter(|&id| !self.is_undeclared(id)) {
            return Ok(id);
        }
        if let Some(error) = pods::renamed(name) {
            return Err(error);
        }
        self.id(name)?;
        let error = FieldError::new(format!("{} is not declared", quoted(name)));
        Err(error.with_help("give it a `kind` under [resources]"))
    }

    /// What one task asks for, rounded up to base units.
    pub(super) fn request(&self, id: ResourceId, quantity: &Quantity) -> Result<i64, FieldError> {
        let exact = self.kind(id).read(quantity)?;
        let amount = exact.floor + i64::from(exact.remainder);
        if id == ResourceId::MEMORY && amount > 0 && exact.floor < MEMORY_REQUEST_MIN {
            return Err(too_little_memory(&quantity.to_string()));
        }
        if id == ResourceId::SLOTS && amount > 1 {
            let error = FieldError::new("each task takes exactly one slot");
            return Err(
                error.with_help("leave `slots` out, or declare a resource of kind \"count\"")
            );
        }
        self.kind(id).check_shareable(amount)?;
        Ok(if id == ResourceId::SLOTS { 0 } else { amount })
    }

    /// Adds a resource, or gives limits to a built-in one.
    pub(super) fn declare(&mut self, name: &str, spec: &ResourceSpec) -> Result<(), FieldError> {
        let declared = spec.kind.map(Kind::from);
        let id = self.id(name).or_else(|_| self.add(name, declared))?;
        if declared.is_some_and(|kind| kind != self.kind(id)) {
            let error = FieldError::new(format!("`{name}` is built in, so its kind is fixed"));
            return Err(error.with_help("leave `kind` out").within("kind"));
        }
        if id == ResourceId::SLOTS && [&spec.min, &spec.max, &spec.step] != [&None; 3] {
            let error =
                FieldError::new("each task takes exactly one slot, so slots have no limits");
            return Err(error.with_help("set `slots` on a node or in a queue's `max`"));
        }
        let limits = Limits::new(spec, self.kind(id), |quantity| self.request(id, quantity))?;
        self.resources[id.index()].limits = limits;
        self.compute_profiles();
        Ok(())
    }

    fn add(&mut self, name: &str, kind: Option<Kind>) -> Result<ResourceId, FieldError> {
        names::RESOURCE.check(name)?;
        let kind = kind.ok_or_else(|| {
            let others = suggest(name, self.names()).unwrap_or_default();
            FieldError::new(format!("{} is not built in, and has no kind", quoted(name)))
                .with_help(format!("add kind = \"count\", \"bytes\" or \"device\"; or {others}"))
        })?;
        self.push(name, kind, false).ok_or_else(|| {
            let remaining = RESOURCES_MAX - ResourceId::BUILT_IN;
            FieldError::new(format!("there can be only {RESOURCES_MAX} resources"))
                .with_help(format!("declare at most {remaining} besides the built-in ones"))
        })
    }

    pub(super) fn add_undeclared(&mut self, name: &str, kind: Kind) -> Option<ResourceId> {
        self.push(name, kind, true)
    }

    fn push(&mut self, name: &str, kind: Kind, undeclared: bool) -> Option<ResourceId> {
        let id = ResourceId::new(self.resources.len())?;
        let limits = Limits::default();
        self.resources.push(Resource { name: name.into(), kind, limits, undeclared });
        Some(id)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.resources.iter().map(|resource| &*resource.name)
    }
}

fn listed(resources: &Resources) -> impl Iterator<Item = (ResourceId, i64)> {
    resources.iter().filter(|&entry| entry != (ResourceId::SLOTS, UNLIMITED))
}

fn too_little_memory(text: &str) -> FieldError {
    let (digits, suffix) = super::number::split(text);
    let help = match suffix.trim() {
        "" => format!("a plain number is bytes: did you mean \"{digits}Mi\" or \"{digits}Gi\"?"),
        "m" | "mB" => format!("`m` is a thousandth of a byte: did you mean \"{digits}Mi\"?"),
        _ => "ask for at least \"1Mi\", or for 0".into(),
    };
    FieldError::new(format!("{} is under 1Mi of memory", quoted(text))).with_help(help)
}
