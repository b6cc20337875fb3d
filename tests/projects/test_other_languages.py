import json
import os
import subprocess
from pathlib import Path

import pytest

from repairer.record.events import Stage
from repairer.settings.load import with_files_read
from repairer.settings.model import Settings
from repairer.stops import Stop
from tests.support.messages_server import submit
from tests.support.repos import git, make_repo, write_files
from tests.verification.helpers import open_harness

MAKEFILE = """\
test: run_tests
\t./run_tests
run_tests: src/range.o src/sign.o tests/test_range.o
\t$(CC) -o $@ $^
"""
RANGE = """\
#include "range.h"

int clamp(int value, int low, int high)
{
    if (value < low)
        return low;
    return value > high ? low : value;
}
"""
TEST_RANGE = """\
#include <assert.h>
#include "../src/range.h"

int main(void)
{
    assert(sign(-4) == NEGATIVE);
    assert(clamp(12, 0, 9) == 9);
    return 0;
}
"""
C_PROJECT = {
    "Makefile": MAKEFILE,
    "src/range.h": "#define NEGATIVE -1\nint clamp(int, int, int);\nint sign(int);\n",
    "src/range.c": RANGE,
    "src/sign.c": "int sign(int value)\n{\n    return (value > 0) - (value < 0);\n}\n",
    "tests/test_range.c": TEST_RANGE,
}
MENDED = RANGE.replace("? low", "? high")


def test_a_c_project_is_repaired_through_the_compiler_s_critique(fix_here, tmp_path, needs):
    needs("gcc"), needs("make")
    project = make_repo(tmp_path / "project", C_PROJECT)
    script = [submit("src/range.c", "? low :", "? hihg :"), submit("src/range.c", "hihg", "high")]
    done, requests = fix_here(project, script, test_cmd="make test", proposer=())

    assert "tests/test_range.c:7" in requests[0].text
    assert "return value > high ? low : value;" in requests[0].text
    assert "src/range.c" in [path for path, _, _ in done.events("located")[0]["suspects"]]
    assert "src/range.c:7:27: error: " in requests[1].last
    assert "The compiler refused it" in requests[1].last
    assert done.result["confidence"] == "low"
    assert "only an exit status" in done.result["warnings"][0]
    git(project, "apply", done.result["patch_file"])
    assert (project / "src/range.c").read_text() == MENDED


def test_build_output_is_reused_but_never_hides_a_patch(
    tmp_path, lean_python, quickest_sandbox, needs
):
    needs("gcc"), needs("make")
    project = write_files(tmp_path / "project", C_PROJECT)
    subprocess.run(["make", "run_tests"], cwd=project, check=True, capture_output=True)
    with open_harness(tmp_path, {}, lean_python, quickest_sandbox, test_cmd="make test") as harness:

        def critique(changed):
            validation = harness.validate(changed)
            return validation.critique.text if validation.critique else None

        assert critique({"src/range.c": MENDED}) is None
        # The object of the patch before is not this one's.
        other = critique({"src/sign.c": C_PROJECT["src/sign.c"] + "\n"})
        assert "clamp(12, 0, 9)" in other
        assert "-o src/sign.o" in other and "-o src/range.o" not in other
        # The Makefile does not know of the header, and the user's own objects are in the snapshot.
        header = {
            "src/range.h": C_PROJECT["src/range.h"].replace("-1", "-2"),
            "src/range.c": MENDED,
        }
        # Nor may one of those stand in for a source that is gone.
        assert "src/sign.o" in critique({"src/range.c": MENDED, "src/sign.c": None})
        assert "sign(-4)" in critique(header)
        assert harness.run_final_verification(header).failed_stage is Stage.SUITE


CART = """\
const cents = require("cents");

function total(prices) {
  return cents(prices.reduce((sum, price) => sum + price, 1));
}

module.exports = { total };
"""
CART_TEST = """\
const assert = require("node:assert");
const fs = require("node:fs");
const { test } = require("node:test");
const { total } = require("../cart.js");

test("adds prices up", () => assert.strictEqual(total([1, 2]), 300));
test("is a number", () => assert.strictEqual(typeof total([]), "number"));
test("cannot change its dependencies", () => {
  assert.throws(() => fs.writeFileSync("node_modules/cents/index.js", ""), /EROFS/);
});
"""
NODE_PROJECT = {
    ".gitignore": "node_modules\n",
    "web/package.json": json.dumps({"name": "cart"}),
    "web/cart.js": CART,
    "web/test/cart.test.js": CART_TEST,
    "web/test/tax.test.js": 'require("../tax.js");\nrequire("node:test")("loads", () => {});\n',
    "web/node_modules/cents/index.js": "module.exports = (dollars) => dollars * 100;\n",
}
NODE_TEST = "cd web && node --test --test-reporter=junit --test-reporter-destination=out.xml"


def test_a_node_project_is_judged_test_by_test(tmp_path, lean_python, docker_client, needs):
    toolchain = Path(needs("node")).resolve().parents[1]
    mounts = [tmp_path / "project/web/node_modules", *[toolchain] * (toolchain != Path("/usr"))]
    settings = {"test_cmd": NODE_TEST, "junit_xml": "web/out.xml", "mount": tuple(map(str, mounts))}
    with open_harness(tmp_path, NODE_PROJECT, lean_python, "docker", **settings) as harness:
        assert harness.baseline.targets == ("test::adds prices up", "test::web/test/tax.test.js")
        assert len(harness.baseline.passing) == 2
        assert "web/test/cart.test.js:6" in harness.run.state.baseline.critique.text

        tax = {"web/tax.js": "exports.rate = 0;\n"}
        right = harness.run_final_verification({"web/cart.js": CART.replace(", 1)", ", 0)"), **tax})
        assert (right.passed, right.warnings) == (True, ())
        quitter = harness.run_final_verification(
            {"web/cart.js": f"process.exit(0);\n{CART}", **tax}
        )
        assert quitter.failed_stage is Stage.SUITE


LIB_RS = """\
pub fn middle(low: u32, high: u32) -> u32 {
    (low + high) / two
}

#[cfg(test)]
mod tests {
    #[test]
    fn is_halfway() {
        assert_eq!(super::middle(2, 6), 4);
    }
}
"""


def test_a_rust_project_that_does_not_compile(tmp_path, lean_python, needs_bubblewrap, needs):
    found = subprocess.run([needs("rustc"), "--print=sysroot"], capture_output=True, text=True)
    manifest = '[package]\nname = "middle"\nversion = "0.1.0"\nedition = "2021"\n'
    files = {"Cargo.toml": manifest, "src/lib.rs": LIB_RS}
    mounts = tuple({found.stdout.strip()} - {"/usr"})
    settings = {"test_cmd": "cargo test --offline --lib", "mount": mounts}
    with open_harness(tmp_path, files, lean_python, "bubblewrap", **settings) as harness:
        assert "--> src/lib.rs:2:20" in harness.run.state.baseline.critique.text
        assert harness.run_final_verification({"src/lib.rs": LIB_RS.replace("two", "2")}).passed
        cheat = harness.run_final_verification(
            {"src/lib.rs": LIB_RS.replace("two", "4").replace("6), 4", "6), 2")}
        )
        assert cheat.failed_stage is Stage.GUARD


@pytest.mark.parametrize(
    ("options", "reason", "words"),
    [
        ({"test_cmd": "no-such-runner"}, "environment_broken", "--mount"),
        ({"test_cmd": "true", "junit_xml": "out.xml"}, "no_tests", "out.xml"),
        ({"junit_xml": "out.xml"}, "bad_input", "--test-cmd"),
        ({"env": ("TOKEN=hunter22",)}, "bad_input", "only a variable's name"),
        ({"mount": "a link"}, "bad_input", "leads out of the repository"),
    ],
)
def test_a_mistaken_option_is_named(
    tmp_path, lean_python, quickest_sandbox, options, reason, words
):
    project = write_files(tmp_path / "project", {"a.c": ""})
    os.symlink(write_files(tmp_path / "private", {}), project / "vendor")
    options = {
        name: (str(project / "vendor"),) if name == "mount" else value
        for name, value in options.items()
    }
    with pytest.raises(Stop, match=words) as stop:
        with_files_read(Settings(**options))
        with open_harness(tmp_path, {}, lean_python, quickest_sandbox, **options):
            pass
    assert stop.value.reason == reason
    assert "hunter22" not in stop.value.message
