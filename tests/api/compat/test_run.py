"""`forno run`, and what scripts find under it."""

import json
import os
import py_compile
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

import forno


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder that holds the given modules, and returns the finished process."""

    def python(*words, environment=None, **modules):
        for name, text in modules.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        environment = os.environ | {"THEANO_FLAGS": "", "THEANORC": "theanorc"} | (environment or {})
        return subprocess.run([sys.executable, *words], cwd=tmp_path, env=environment, capture_output=True, text=True)

    return python


@pytest.fixture
def printed(python):
    """The lines that a script prints under `forno run`."""

    def printed(script, *options, **others):
        process = python("-m", "forno", "run", *options, "script.py", script=script, **others)
        assert process.returncode == 0, process.stderr
        return process.stdout.splitlines()

    return printed


def test_importing_forno_loads_nothing_heavy_and_no_theano(python):
    code = "import sys, forno; print({'numba', 'llvmlite', 'tqdm', 'scipy', 'pandas', 'theano'} & set(sys.modules))"
    assert python("-c", code).stdout == "set()\n"


def test_help_and_version(python):
    assert python("-m", "forno", "--version").stdout == f"forno {forno.__version__}\n"
    assert "--py2" in python("-m", "forno", "run", "--help").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"), [([], "COMMAND"), (["run"], "name the script"), (["run", "absent.py"], "'absent.py'")]
)
def test_a_mistaken_command_line_ends_with_status_2(python, words, message):
    process = python("-m", "forno", *words)
    assert process.returncode == 2
    assert message in process.stderr


def test_a_script_gets_its_arguments_and_keeps_its_status(python):
    script = "import sys; print(__name__, sys.argv); sys.exit(7)"
    process = python("-m", "forno", "run", "script.py", "--help", "--", "--py2", script=script)
    assert (process.returncode, process.stdout) == (7, "__main__ ['script.py', '--help', '--', '--py2']\n")


def test_theano_has_its_own_defaults_in_children_too(printed):
    script = """
        import subprocess, sys, forno
        print(forno.config.floatX, flush=True)
        subprocess.run([sys.executable, "-c", "import lasagne; print(lasagne.utils.floatX(1).dtype)"])
    """
    assert printed(script) == ["float32", "float64"]


def test_install_does_the_same_for_a_notebook(python):
    code = "import forno.compat; forno.compat.install(); import theano; print(theano.tensor.vector().dtype)"
    assert python("-c", code).stdout == "float64\n"


def test_flags_override_the_file_and_unknown_ones_do_no_harm(printed, tmp_path):
    text = "[global]\nfloatX = float32\non_unused_input = warn\n[lib]\ncnmem = 1\n"
    (tmp_path / "theanorc").write_text(text, "utf-8-sig", newline="\r\n")  # as Notepad saves it
    script = """
        import theano
        from theano import config
        config.warn.sum_div_dimshuffle_bug = False
        print(config.floatX, config.device, config.mode, config.lib.cnmem, config.on_unused_input)
        with theano.change_flags(floatX="float64"):
            print(theano.tensor.scalar().dtype)
        print(config.floatX)
    """
    flags = "device=gpu0, mode=FAST_RUN,nvcc.flags='-a,-b=c',mystery=1,on_unused_input=ignore,"
    lines = printed(script, environment={"THEANO_FLAGS": flags})
    assert lines == ["float32 cpu FAST_RUN 1 ignore", "float64", "float32"]


def test_an_earlier_sitecustomize_still_runs(printed, tmp_path):
    lines = printed("pass", sitecustomize="print('mine')", environment={"PYTHONPATH": str(tmp_path)})
    assert lines[-1:] == ["mine"]


@pytest.mark.parametrize("script", ["print 'a'", "import cPickle", "xrange(3)"])
def test_the_error_of_python_2_code_suggests_the_flag(python, script):
    process = python("-m", "forno", "run", "script.py", script=script)
    assert process.returncode == 1
    assert "forno run --py2" in process.stderr


def test_python_2_code_and_its_local_imports_are_translated(printed, tmp_path):
    # np.array([1.5]) as Python 2 pickled it.
    (tmp_path / "old.pkl").write_bytes(
        b"\x80\x02cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x01\x85cnumpy\n"
        b"dtype\nU\x02f8K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89U\x08\x00\x00\x00\x00\x00\x00\xf8?tb."
    )
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "__init__.py").write_text("from halves import half")
    (tmp_path / "tools" / "halves.py").write_text(
        "def half(n):\n\tif n <> 0:\n\t\tprint 'halving'\n        return n / 2"
    )
    script = """
        import cPickle, theano, tools, modern
        print tools.half(7), modern.half(7), 7 / 2., (theano.shared(7) / 2).eval(), round(2.5)
        counts, keys = {"a": 9}, iter("a")
        counts[keys.next()] /= 2
        print counts.items(), reduce(max, xrange(4)), cPickle.load(open("old.pkl"))
    """
    modern = "from __future__ import division\nhalf = lambda n: n / 2"
    assert printed(script, "--py2", modern=modern) == ["halving", "3 3.5 3.5 3 3.0", "[('a', 4)] 3 [1.5]"]
    assert not list(tmp_path.rglob("*.pyc"))


@pytest.mark.slow
def test_a_syntax_error_in_python_2_code_names_its_line(python):
    process = python("-m", "forno", "run", "--py2", "script.py", script="print 'a'\nx = = 1\n")
    assert 'script.py", line 2' in process.stderr
    assert "--py2" not in process.stderr


HALF = "half = 7 / 2\n"  # it runs under either Python, so only its value tells whether it was translated
SHOW = "print(7 / 2)\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def distribution(name, python="", checkout=None, editable=False):
    """The metadata with which pip installs the module `name`."""
    files = {"METADATA": f"Name: {name}\nVersion: 1\nRequires-Python: {python}\n", "RECORD": ""}
    if not editable:
        files["RECORD"] = f"{name}.py,,\n"
    if checkout:
        files["direct_url.json"] = json.dumps({"url": checkout.as_uri(), "dir_info": {"editable": editable}})
    return {f"{name}-1.dist-info/{file}": text for file, text in files.items()}


def test_own_code_is_translated_however_it_is_loaded(printed, tmp_path):
    names = ["on_path/own/__init__", "later/added", "far/loose", "cached", "__init__"]
    write(tmp_path, {f"{name}.py": HALF for name in names})
    py_compile.compile(tmp_path / "cached.py")
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("zipped/__init__.py", HALF + "`half`")
        archive.writestr("compiled.py", HALF)
        unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
        archive.write(
            py_compile.compile(tmp_path / "cached.py", tmp_path / "old", invalidation_mode=unchecked), "compiled.pyc"
        )
    script = """
        import importlib.util, runpy, sys
        from importlib.machinery import SourceFileLoader
        sys.path += ["later", "code.zip"]
        import own, added, cached, zipped, compiled
        print own.half, added.half, cached.half, reload(cached).half, zipped.half, compiled.half

        spec = importlib.util.spec_from_file_location("loose", "far/loose.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        print module.half
        print runpy.run_path("far/loose.py")["half"], runpy.run_module("added")["half"]

        first, second = {}, {}
        execfile("far/loose.py", first)
        exec open("far/loose.py") in second
        execfile("far/loose.py")
        print first["half"], second["half"], half
        exec "print 7 / 2,"
        print (lambda n: eval(" n / 2"))(7), eval(compile("7 / 2", "text", "eval")), map(eval, ["7 / 2"])[0]
    """
    assert " ".join(printed(script, "--py2", environment={"PYTHONPATH": "on_path"})).split() == ["3"] * 16


@pytest.mark.slow
def test_translated_code_reaches_no_bytecode_file(printed, python):
    assert printed("import py_compile; py_compile.compile('own.py')", "--py2", own=HALF) == []
    assert python("-c", "import own; print(own.half)").stdout == "3.5\n"


@pytest.mark.slow
def test_text_inherits_the_future_imports_and_builtins_can_be_shadowed(printed):
    script = """
        from __future__ import division, print_function
        import __builtin__
        __builtin__.seven = 7
        exec("print(seven / 2, eval('7 / 2'), eval(compile('7 / 2', 'text', 'eval', 0, True)))")
        for round in [file("script.py").name]:
            print(round)
    """
    assert printed(script, "--py2") == ["3.5 3.5 3", "script.py"]


@pytest.mark.slow
def test_libraries_are_not_translated_but_own_projects_are_even_if_installed(printed, tmp_path):
    site = tmp_path / "env" / "site-packages"
    write(site, {f"{name}.py": HALF for name in ("library", "built", "project")} | {"old.pth": "../../linked"})
    write(site, distribution("built", ">=3.9", tmp_path) | distribution("project", ">=2.6", tmp_path))
    write(site, distribution("edited", ">=3.9", tmp_path / "edited", editable=True))
    write(site, distribution("linked", "", tmp_path / "linked", editable=True))
    write(
        tmp_path, {"edited/edited.py": HALF, "linked/linked.py": HALF, "vendored.py": HALF} | distribution("vendored")
    )
    write(tmp_path, {"typed.py": f"from __future__ import annotations\n{HALF}"})
    script = """
        import site, statistics, theano.tensor as T
        site.addsitedir("env/site-packages")
        import library, built, edited, vendored, typed, project, linked
        print library.half, built.half, edited.half, vendored.half, typed.half, statistics.median([3, 4])
        print project.half, linked.half, T.arange(8).mean().eval()
    """
    lines = printed(script, "--py2", environment={"PYTHONPATH": os.pathsep.join([str(site), "edited"])})
    assert lines == ["3.5 3.5 3.5 3.5 3.5 3.5", "3 3 3.5"]


@pytest.mark.slow
def test_forno_is_not_translated_for_a_script_in_its_own_checkout(python):
    code = """
import forno.codegen, forno.dsl, forno.runtime
from forno.compat.py2.ownership import is_own
print([is_own(each.__file__) for each in (forno, forno.codegen, forno.dsl, forno.runtime)], is_own(r"%s"))
"""
    process = python("-c", code % Path(__file__).with_name("other.py"), environment={"FORNO_PY2_SCRIPT": __file__})
    assert process.stdout == "[False, False, False, False] True\n", process.stderr


@pytest.mark.slow
def test_child_processes_translate_own_code_and_not_a_librarys(printed, tmp_path):
    starter = "import subprocess, sys\ndef start(): subprocess.call([sys.executable, '-c', 'print(7 / 2)'])"
    write(tmp_path, {"child.py": SHOW, "site-packages/starter.py": starter})
    script = """
        import multiprocessing, os, subprocess, sys
        def show():
            print 7 / 2
        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=show)
            child.start()
            child.join()
            os.system(sys.executable + " -u child.py")
            subprocess.call([sys.executable, "-m", "child"], env={})
            subprocess.call([sys.executable, "-uc", "import sys; print int(sys.argv[1]) / 2", "7"])
            subprocess.call([sys.executable], stdin=open("child.py"))
            import starter
            starter.start()
    """
    assert printed(script, "--py2", environment={"PYTHONPATH": "site-packages"}) == ["3"] * 5 + ["3.5"]
