//! Runs a test in a process whose CUDA libraries are the stand-in of `tests/stand_in`.

use std::ffi::{CString, c_char, c_long};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::{env, fs, thread};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand_in");
const FLAGS: &str =
    "-std=c++17 -fPIC -shared -fno-strict-aliasing -Wall -Wextra -Werror -Wno-unknown-pragmas";
const SANITIZE: &str = "-fsanitize=address,alignment,bounds -fno-sanitize-recover=all";
const INSIDE: &str = "STAND_IN_COMPILER";

/// The libraries and compiled kernels. They are kept beside the test's executable, by the stand-in's hash.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    (FLAGS, SANITIZE, shell("c++ --version; cat *", SOURCES.as_ref()).stdout).hash(&mut hasher);
    let folder = env::current_exe().unwrap().with_file_name(format!("stand-in-{:x}", hasher.finish()));
    if !folder.exists() {
        let draft = tempfile::tempdir_in(folder.parent().unwrap()).unwrap();
        let built = shell(&format!("c++ {FLAGS} -O2 '{SOURCES}'/*.cpp -o libcuda.so -ldl"), draft.path());
        assert!(built.status.success(), "the stand-in needs c++: {}", String::from_utf8_lossy(&built.stderr));
        for name in ["libcublas.so.13", "libnccl.so.2", "libnvrtc.so.13", "libnvidia-ml.so.1"] {
            std::os::unix::fs::symlink("libcuda.so", draft.path().join(name)).unwrap();
        }
        // It fails only if another process was quicker.
        let _ = fs::rename(&draft, &folder);
    }
    folder
});

/// AddressSanitizer's library, if it works here. Old ones crash on some new kernels.
static SANITIZER: LazyLock<Option<String>> = LazyLock::new(|| {
    let library =
        String::from_utf8(shell("c++ -print-file-name=libasan.so", &FOLDER).stdout).ok()?.trim().to_owned();
    let trial = format!("for _ in $(seq 20); do timeout 5 env LD_PRELOAD='{library}' true || exit; done");
    (Path::new(&library).exists() && shell(&trial, &FOLDER).status.success()).then_some(library)
});

fn shell(line: &str, folder: &Path) -> Output {
    Command::new("sh")
        .args(["-c", line])
        .current_dir(folder)
        .env("ASAN_OPTIONS", "detect_leaks=0")
        .output()
        .unwrap()
}

/// Runs the current test again under the stand-in, where `test` is called. `settings` are its variables.
/// Returns whether that passed, and all that it printed; or `None` in that inner run.
pub fn attempt(settings: &[(&str, &str)], test: impl FnOnce()) -> Option<(bool, String)> {
    if env::var_os(INSIDE).is_some() {
        test();
        assert_eq!(count("leaks"), 0);
        return None;
    }
    let (folder, name) = (FOLDER.display(), thread::current().name().unwrap().to_owned());
    let sanitize = if SANITIZER.is_some() { SANITIZE } else { "" };
    println!("AddressSanitizer: {:?}", *SANITIZER);
    let compiler = format!(
        "env -u LD_PRELOAD c++ {FLAGS} -O1 {sanitize} -include '{SOURCES}/device.h' kernels.cpp -o kernels.so \
         -L'{folder}' -lcuda"
    );
    // Kernels are cached by their source, which does not show a planted fault.
    let scratch = tempfile::tempdir().unwrap();
    let cache =
        if settings.iter().any(|setting| setting.0 == "STAND_IN_FAULTY") { scratch.path() } else { &FOLDER };
    let output = Command::new(env::current_exe().unwrap())
        .args([&name, "--exact", "--nocapture"])
        .env_remove("CUDA_VISIBLE_DEVICES")
        .envs([
            (INSIDE, compiler.as_str()),
            ("ASAN_OPTIONS", "detect_leaks=0:detect_stack_use_after_return=0"),
        ])
        .envs([("LD_LIBRARY_PATH", FOLDER.as_path()), ("XDG_CACHE_HOME", cache)])
        .envs(SANITIZER.iter().map(|library| ("LD_PRELOAD", library)))
        .envs(settings.iter().copied())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(printed.contains("running 1 test"), "{printed}");
    Some((output.status.success(), printed))
}

pub fn run(settings: &[(&str, &str)], test: impl FnOnce()) {
    if let Some((passed, printed)) = attempt(settings, test) {
        assert!(passed, "{printed}");
    }
}

/// How often the stand-in has seen `what`.
pub fn count(what: &str) -> c_long {
    let what = CString::new(what).unwrap();
    // SAFETY: this is the stand-in, and that is the function's type. It is never unloaded.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new("libcuda.so").unwrap()));
        library.get::<extern "C" fn(*const c_char) -> c_long>("stand_in_count").unwrap()(what.as_ptr())
    }
}
