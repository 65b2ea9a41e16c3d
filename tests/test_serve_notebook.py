"""Python cells as Jupyter runs them: with IPython, and as far as can be without."""

import base64
import os
import subprocess
import zipfile

import e2b
import pytest
from conftest import fresh_hutch, require
from e2b_code_interpreter import Sandbox
from serving import printed, value

pytestmark = pytest.mark.plain

ENVIRONMENTS = {
    "ipython": {},
    "plain": {"PYTHONPATH": "/tmp/plain"},
    "newest": {"PYTHONPATH": "/opt/charts"},  # of IPython and matplotlib, with e2b-charts
}
either_shell = pytest.mark.parametrize("shared_sandbox", ["ipython", "plain"], indirect=True)


@pytest.fixture(scope="module")
def shared_server(prefix, identities, workspace):
    check = ["/usr/bin/python3", "-c", "import IPython, matplotlib, pandas"]
    require(subprocess.run(check, check=False).returncode == 0, "IPython, matplotlib and pandas")
    charts = os.environ.get("HUTCH_TEST_CHARTS")
    with (
        fresh_hutch(prefix, identities, workspace, "caller") as hutch,
        hutch.serve(*[f"--ro={charts}:/opt/charts"] * bool(charts)) as served,
    ):
        yield served


@pytest.fixture(scope="module")
def shared_sandbox(request, shared_server):
    require(request.param != "newest" or os.environ.get("HUTCH_TEST_CHARTS"), "e2b-charts")
    with pytest.MonkeyPatch.context() as patch:
        for name, text in shared_server.env.items():
            patch.setenv(name, text)
        with Sandbox.create(envs=ENVIRONMENTS[request.param]) as created:
            created.files.write("/tmp/plain/IPython.py", "raise ImportError(name=__name__)")
            has_ipython = value(created, "import sys; 'IPython' in sys.modules") == "True"
            assert has_ipython == (request.param != "plain")
            yield created


@pytest.fixture
def sandbox(shared_sandbox):
    return shared_sandbox


def results(sandbox, code):
    execution = sandbox.run_code(code)
    assert execution.error is None, execution.error
    return execution.results


@either_shell
def test_indented_cells_and_await(sandbox):
    assert value(sandbox, "\n    x = 1\n    if x:\n        x = 2\n\n    x\n    ") == "2"
    value(sandbox, "import asyncio\nasync def begin(work): return asyncio.create_task(work)")
    value(sandbox, "task = await begin(asyncio.sleep(0.01, 3))")
    assert value(sandbox, "await task") == "3"
    assert value(sandbox, "asyncio.run(asyncio.sleep(0, 4))") == "4"


@either_shell
def test_an_interrupted_await_does_not_go_on_later(sandbox):
    value(sandbox, "import asyncio; gate = asyncio.Event(); went_on = False")
    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code("await gate.wait(); went_on = True", timeout=0.5)
    assert value(sandbox, "gate.set(); await asyncio.sleep(0.01); went_on") == "False"


@either_shell
def test_an_error_shows_only_the_cells_lines(sandbox):
    error = sandbox.run_code("def f(): raise KeyError('k')\nf()").error
    assert (error.name, error.value) == ("KeyError", "'k'")
    assert "raise KeyError('k')" in error.traceback
    assert not any(word in error.traceback for word in ("hutch", "\x1b", "IPython"))


@either_shell
def test_commands_and_magics(sandbox):
    assert (
        printed(sandbox, "for _ in 'ab':\n    !echo one\nprint(7\n% 4, '''\n!''')")
        == "one\none\n3 \n!\n"
    )
    value(sandbox, "%%writefile written.txt\ntext")
    value(sandbox, "%env WORD=set")
    assert printed(sandbox, "%%bash\necho $(<written.txt) $WORD") == "text set\n"
    assert sandbox.run_code("%unheard_of").error.name == "UsageError"


@either_shell
def test_a_package_can_be_imported_once_pip_has_installed_it(sandbox, tmp_path):
    wheel = tmp_path / "novel-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("novel.py", "WORD = 'installed'")
        archive.writestr(
            "novel-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: novel\nVersion: 1"
        )
        archive.writestr("novel-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("novel-1.dist-info/RECORD", "")
    sandbox.files.write(wheel.name, wheel.read_bytes())
    assert sandbox.run_code("import novel").error.name == "ModuleNotFoundError"
    code = f"!python3 -m pip install -q --no-index {wheel.name}\nimport novel\nnovel.WORD"
    assert value(sandbox, code) == "installed"


@either_shell
@pytest.mark.parametrize("write", ["print('dots', end='')", "ctypes.CDLL(None).printf(b'dots')"])
def test_half_a_line_arrives_while_the_cell_runs(sandbox, write):
    value(sandbox, "import ctypes, os, time")
    code = f"{write}\nwhile not os.path.exists('go'): time.sleep(0.02)\nos.remove('go')"
    assert printed(sandbox, code, on_stdout=lambda _: sandbox.files.write("go", "")) == "dots"


@either_shell
def test_every_format_reaches_the_client(sandbox):
    code = """
class Rich:
    def __repr__(self): return 'rich'
    def _repr_mimebundle_(self, **options): return {'application/x-own': {'a': 1}}
for kind in 'html', 'markdown', 'svg', 'latex', 'javascript':
    setattr(Rich, f'_repr_{kind}_', lambda self, kind=kind: kind + 'é')
for kind in 'png', 'jpeg', 'pdf':
    setattr(Rich, f'_repr_{kind}_', lambda self, kind=kind: kind.encode())
Rich._repr_json_ = lambda self: {'b': [2]}
display(Rich())
Rich()
"""
    shown, main = results(sandbox, code)
    assert (shown.is_main_result, main.is_main_result) == (False, True)
    for result in shown, main:
        for kind in "html", "markdown", "svg", "latex", "javascript":
            assert result[kind] == kind + "é"
        for kind in "png", "jpeg", "pdf":
            assert base64.b64decode(result[kind]) == kind.encode()
        assert (result.text, result.json) == ("rich", {"b": [2]})
        assert result.extra == {"application/x-own": {"a": 1}}


@either_shell
def test_tables_and_containers_come_as_data(sandbox):
    code = """
import numpy, pandas
times = pandas.to_datetime(['2020-01-02', None])
pandas.DataFrame({'n': [0.1 + 0.2, None], 't': times, 3: ['é', 2**70]})
"""
    [table] = results(sandbox, code)
    assert table.data == {
        "n": [0.1 + 0.2, None],
        "t": ["2020-01-02T00:00:00", None],
        "3": ["é", 2**70],
    }
    assert "<table" in table.html
    assert len(results(sandbox, "pandas.DataFrame({'a': range(60000)})")[0].data["a"]) == 60000
    huge = sandbox.run_code("pandas.DataFrame(numpy.zeros((500001, 2)))")
    assert (huge.results[0].data, "1,000,000 cells" in huge.logs.stderr[0]) == (None, True)
    assert results(sandbox, "{1: (numpy.int8(2), numpy.inf)}")[0].json == {"1": [2, None]}
    for code in "[object()]", "loop = []; loop.append(loop); loop":
        assert results(sandbox, code)[0].json is None
    assert results(sandbox, r"{'half': '\ud800'}")[0].json == {"half": "\ufffd"}


@either_shell
def test_figures_and_pictures_are_shown_once(sandbox):
    value(sandbox, "%matplotlib inline\nimport matplotlib.pyplot as plt")
    code = "plt.plot([1]); plt.show(); plt.plot([2]);"
    pictures = [base64.b64decode(result.png) for result in results(sandbox, code)]
    assert [picture[1:4] for picture in set(pictures)] == [b"PNG"] * 2
    assert results(sandbox, "pass") == []
    [saved] = results(sandbox, "from PIL import Image; Image.new('L', (2, 2)).save('a.png')")
    assert saved.png and sandbox.files.read("a.png", format="bytes")


@pytest.mark.parametrize("shared_sandbox", ["ipython", "newest"], indirect=True)
def test_ipythons_own_features(sandbox):
    assert value(sandbox, "word = 'a'\nlines = !echo {word} $word\nlines[0]") == "a a"
    assert "Wall time" in printed(sandbox, "%%time\npass")
    assert value(sandbox, "%%capture seen\nprint(1)") is None
    assert value(sandbox, "seen.stdout == '1\\n'") == "True"
    assert "number of items" in results(sandbox, "len?")[0].text
    assert results(sandbox, "from IPython.display import HTML; HTML('<b>')")[0].html == "<b>"
    assert "1 / 0" in sandbox.run_code("1 / 0").error.traceback.replace("1/0", "1 / 0")
    assert value(sandbox, "import asyncio; await asyncio.sleep(0, 5)") == "5"


@pytest.mark.slow
@pytest.mark.parametrize("shared_sandbox", ["newest"], indirect=True)
def test_a_figure_has_its_charts_data(sandbox):
    code = "import matplotlib.pyplot as plt\nplt.bar(['a', 'b'], [3, 4]); plt.title('Bars');"
    [figure] = results(sandbox, code)
    assert (figure.chart.type, figure.chart.title) == ("bar", "Bars")
    assert [(bar.label, bar.value) for bar in figure.chart.elements] == [("a", 3), ("b", 4)]
