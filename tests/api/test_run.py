"""`forno run`, and what scripts find under it."""

import os
import subprocess
import sys
import textwrap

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


def test_a_syntax_error_in_python_2_code_names_its_line(python):
    process = python("-m", "forno", "run", "--py2", "script.py", script="print 'a'\nx = = 1\n")
    assert 'script.py", line 2' in process.stderr
    assert "--py2" not in process.stderr
