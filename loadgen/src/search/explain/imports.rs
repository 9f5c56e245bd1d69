//! Tells which Python packages a server uses, so that no start is spent on reverting the others.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use formats::pattern;

use crate::server::Launch;

/// What a server loaded while it started and served the load.
#[derive(Default)]
pub struct Imports {
    modules: BTreeSet<String>,
    /// The names of the files that its processes had mapped, which include libraries that no module imports.
    mapped: BTreeSet<OsString>,
}

impl Imports {
    /// The `launch`, changed so that each of its Python processes logs every module that it imports.
    pub fn logging(launch: &Launch) -> Launch {
        let mut launch = launch.clone();
        launch.variables.insert("PYTHONVERBOSE".into(), "1".into());
        launch
    }

    /// Reads the `log` of such a launch. There is no answer if it names no module, as with `python -I`.
    pub fn read(log: &[u8], mapped: BTreeSet<OsString>) -> Option<Self> {
        let log = String::from_utf8_lossy(log);
        let found = pattern!(r"import '([\w.]+)' # ").captures_iter(&log);
        let modules: BTreeSet<_> = found.map(|found| found[1].to_owned()).collect();
        (!modules.is_empty()).then_some(Self { modules, mapped })
    }

    /// Whether the server loaded any of the package whose files are in `folder`.
    pub fn uses(&self, folder: &Path) -> bool {
        self.uses_under(folder, "")
    }

    /// `prefix` is what the names of the modules in `folder` begin with.
    fn uses_under(&self, folder: &Path, prefix: &str) -> bool {
        fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| {
            let file = entry.file_name();
            let name = file.to_string_lossy();
            if entry.path().is_dir() {
                return self.uses_under(&entry.path(), &format!("{prefix}{name}."));
            }
            let module = match name.split('.').next() {
                Some("__init__") => prefix.trim_end_matches('.').to_owned(),
                stem => format!("{prefix}{}", stem.unwrap_or_default()),
            };
            self.modules.contains(&module) || self.mapped.contains(&file)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_is_used_if_a_module_of_it_was_imported_or_a_library_of_it_was_mapped() {
        let log = "import 'yaml' # <loader>\n(Engine pid=7) import 'google.protobuf' # <loader>\nimport 'google' # <x>";
        let imports = Imports::read(log.as_bytes(), ["libcublas.so.12".into()].into()).unwrap();
        let uses = |file: &str| {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
            imports.uses(folder.path())
        };
        for used in ["yaml/__init__.py", "google/protobuf/__init__.py", "nvidia/lib/libcublas.so.12"] {
            assert!(uses(used), "{used}");
        }
        for unused in ["cmake/__init__.py", "google/auth/__init__.py", "ninja/yaml.py"] {
            assert!(!uses(unused), "{unused}");
        }
        assert!(Imports::read(b"listening", BTreeSet::new()).is_none());
    }
}
