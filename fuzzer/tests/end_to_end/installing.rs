//! Each way to install gives a Squall that works for an ordinary user, away from the checkout.

use crate::support::*;

/// Shares the tests' compiled libraries, which the variables that Cargo sets for a test would make stale. Optimising Squall
/// itself again would take minutes, and show nothing more.
const INSTALL: &str = "unset OUT_DIR ${!CARGO_PKG_@} ${!CARGO_MANIFEST_@}; CARGO_BUILD_BUILD_DIR=$ROOT/target \
    cargo install --quiet --locked --root prefix --config profile.release.package.squall.opt-level=0";

const USE: &str = r#"
    test "$(id -u)" != 0
    test "$(command -v squall)" = "$PREFIX/bin/squall"
    squall demo -j 1 --runs 20000 --rng-seed 1 --until-finding -C demo || test $? = 1
    squall findings -C demo
    squall-cc -w -O1 "$EXAMPLES/zpipe.c" -lz -o zpipe
    echo 'some text' | ./zpipe >seed
    squall run -j 1 --runs 3000 --rng-seed 1 -i seed -- ./zpipe -d
    squall status --json >status.json
"#;

/// Runs `script`, which installs under `prefix`, and then uses the result.
fn works_after(script: &str) -> Project {
    let mut project = Project::new();
    project.environment.push(("ROOT", ROOT.into()));
    project.shell(script).exits(0);
    project.write("use.sh", USE);
    let as_user =
        if nix::unistd::geteuid().is_root() { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "" };
    let environment =
        "HOME=$PWD PREFIX=$prefix PATH=$prefix/bin:/usr/bin:/bin EXAMPLES=/usr/share/doc/zlib1g-dev/examples";
    project
        .shell(&format!(
            "rm -rf source; chmod -R a+rX .; mkdir -m 777 home; prefix=$PWD/prefix; cd home
             {as_user} env -i {environment} bash -e ../use.sh"
        ))
        .exits(0)
        .says("weather.c");
    let status: serde_json::Value = serde_json::from_str(&project.read("home/status.json")).unwrap();
    assert_eq!(status["targets"][0]["mode"], "rewind");
    assert!(number(&status["executions"]) >= 3000.0 && number(&status["corpus"]) > 1.0, "{status}");
    project
}

#[test]
fn the_packaged_crate() {
    works_after(&format!(
        "cargo package --quiet --locked --allow-dirty --no-verify --manifest-path $ROOT/Cargo.toml --target-dir source
         tar -C source -xf source/package/squall-*.crate
         {INSTALL} --path source/squall-*/
         prefix/bin/squall setup"
    ));
}

#[test]
fn a_git_url() {
    // A copy of the files as they are now, whether or not those have been committed.
    works_after(&format!(
        "git init --quiet source
         git -C source --work-tree=$ROOT add --all
         git -C source -c user.name=test -c user.email=test@localhost commit --quiet --message copy
         {INSTALL} --git file://$PWD/source
         prefix/bin/squall setup"
    ));
}

#[test]
fn the_release_archive() {
    let project = works_after(&format!(
        "archive=$($ROOT/scripts/release {SQUALL})
         (cd $(dirname $archive) && sha256sum --check $archive.sha256)
         mkdir prefix && tar -C prefix --strip-components 1 -xf $archive"
    ));
    project.shell("PATH=$PWD/prefix/bin:/usr/bin:/bin man squall-corpus-minimize").exits(0).says("--to few");
    let complete = "source prefix/share/bash-completion/completions/squall
        COMP_WORDS=(squall run --until-p) COMP_CWORD=2; _squall squall --until-p run; echo ${COMPREPLY[*]}";
    assert_eq!(project.shell(complete).exits(0).stdout, "--until-plateau\n");
}
