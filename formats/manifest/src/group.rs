//! Processes as operators name them. One of a group comes and goes, and the group stays.

use std::fmt;

const MAX_BYTES: usize = 4096;
const ID_DIGITS: usize = 64;
/// What systemd and LXC put around the name of a container that has no id.
const NAMED_CONTAINERS: [(&str, &str); 3] =
    [("lxc.payload.", ""), ("machine-", ".scope"), ("systemd-nspawn@", ".service")];

/// `cgroup:PATH`, `unit:NAME`, `container:ID` or `family:PID,PID`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Group {
    /// A cgroup of any hierarchy, with those below it. The path is as in /proc/PID/cgroup.
    Cgroup(String),
    /// A unit or a slice of systemd's, with its suffix.
    Unit(String),
    /// The containers whose id begins so, or the one with this name.
    Container(String),
    /// These processes and their descendants.
    Family(Vec<u32>),
}

impl Group {
    /// Whether it has the processes of this cgroup. A family has none for that reason.
    pub fn has_cgroup(&self, path: &str) -> bool {
        let mut names = path.split('/');
        match self {
            Self::Cgroup(own) => path
                .strip_prefix(own.trim_end_matches('/'))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
            Self::Unit(unit) => names.any(|name| name == unit),
            Self::Container(wanted) => names
                .filter_map(container_named)
                .any(|id| id == wanted || (id.len() == ID_DIGITS && id.starts_with(wanted))),
            Self::Family(_) => false,
        }
    }

    /// Whether it is sure to have every process of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        self == other || matches!(other, Self::Cgroup(path) if self.has_cgroup(path))
    }

    /// The word before the colon, and the rest.
    pub fn parts(&self) -> (&'static str, String) {
        match self {
            Self::Cgroup(path) => ("cgroup", path.clone()),
            Self::Unit(name) => ("unit", name.clone()),
            Self::Container(id) => ("container", id.clone()),
            Self::Family(pids) => ("family", Vec::from_iter(pids.iter().map(u32::to_string)).join(",")),
        }
    }

    /// What a group of the same kind would be called that had this cgroup.
    pub fn name_for<'a>(&self, path: &'a str) -> Option<&'a str> {
        match self {
            Self::Cgroup(_) => Some(path),
            Self::Unit(_) => unit_of(path),
            Self::Container(_) => container_of(path),
            Self::Family(_) => None,
        }
    }
}

/// The innermost service or scope in a cgroup's path.
pub fn unit_of(path: &str) -> Option<&str> {
    path.rsplit('/').find(|name| name.ends_with(".service") || name.ends_with(".scope"))
}

/// The id or the name of the innermost container in a cgroup's path.
pub fn container_of(path: &str) -> Option<&str> {
    path.rsplit('/').find_map(container_named)
}

fn container_named(name: &str) -> Option<&str> {
    let id = name.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    // A monitor runs beside the container whose id it has.
    let is_id = id.len() == ID_DIGITS && id.bytes().all(|it| it.is_ascii_hexdigit()) && !name.contains("conmon");
    let named = || NAMED_CONTAINERS.iter().find_map(|(before, after)| name.strip_prefix(before)?.strip_suffix(after));
    is_id.then_some(id).or_else(named)
}

impl std::str::FromStr for Group {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_unit =
            |name: &str| [".service", ".scope", ".slice", ".socket", ".mount"].iter().any(|it| name.ends_with(it));
        let group = match text.split_once(':').filter(|(_, rest)| (1..MAX_BYTES).contains(&rest.len())) {
            Some(("cgroup", path)) => Some(Self::Cgroup(format!("/{}", path.trim_matches('/')))),
            Some(("unit", name)) => {
                Some(Self::Unit(if is_unit(name) { name.into() } else { format!("{name}.service") }))
            }
            // Kubernetes writes `containerd://ID`.
            Some(("container", id)) => {
                id.rsplit("://").next().filter(|id| !id.is_empty()).map(|id| Self::Container(id.into()))
            }
            Some(("family", pids)) => {
                pids.split(',').map(|pid| pid.parse().ok()).collect::<Option<_>>().map(Self::Family)
            }
            _ => None,
        };
        group
            .ok_or_else(|| format!("{text:?} names no group: write cgroup:PATH, unit:NAME, container:ID or family:PID"))
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (kind, name) = self.parts();
        write!(f, "{kind}:{name}")
    }
}

#[test]
fn each_runtimes_cgroups_give_the_container_and_a_prefix_is_no_parent() {
    let (id, has) = ("3f".repeat(32), |group: &str, path: &str| group.parse::<Group>().unwrap().has_cgroup(path));
    for path in [
        format!("/docker/{id}"),
        format!("/system.slice/docker-{id}.scope"),
        format!("/kubepods.slice/kubepods-pod1a_2b.slice/cri-containerd-{id}.scope"),
        format!("/machine.slice/libpod-{id}.scope/container"),
        format!("/system.slice/containerd.service/kubepods-pod1a.slice:cri-containerd:{id}"),
    ] {
        assert_eq!(container_of(&path), Some(&*id));
        assert!(
            has("container:3f3f", &path)
                && has(&format!("container:docker://{id}"), &path)
                && !has("container:f3", &path)
        );
    }
    assert_eq!(container_of(&format!("/machine.slice/libpod-conmon-{id}.scope")), None);
    assert!(has("container:web", "/lxc.payload.web/init.scope") && !has("container:we", "/lxc.payload.web"));
    assert!(
        has("unit:redis", "/system.slice/redis.service/main") && !has("unit:redis", "/system.slice/redis2.service")
    );
    assert!(has("cgroup:a/", "/a/b") && has("cgroup:/", "/a") && !has("cgroup:/a", "/ab"));
}
