"""An edit that reaches a step by a roundabout way changes its pipeline's fingerprint, and no other pipeline's."""

import importlib
import itertools
import sys
from pathlib import Path

import pytest

HEAD = "import functools, logging, random, pandas as pd, mdh_assets as mdh\nsource = mdh.File('a.csv')\n"
TAIL = """
def unrelated(df):
    return pd.DataFrame(df).query("id < @OTHER")
OTHER = 21
edited = mdh.Pipeline("edited", source=source, schema=None, steps=[step])
other = mdh.Pipeline("other", source=mdh.File("b.csv"), schema=None, steps=[unrelated])
"""
READS = "\ndef step(df): return df.head(CFG['n'])"
SETTINGS = "CFG = {}\ndef configure(n): CFG['n'] = n"
ACCESSOR = """
@pd.api.extensions.register_dataframe_accessor("mine")
class Mine:
    def __init__(self, df): self.df = df
    def go(self): return self.df.head(11)
"""
SOURCE = """
def width(): return {}
class Base(mdh.Source):
    def describe(self): return "Own"
    def rows(self): return pd.DataFrame({{"id": range({})}})
class Own(Base):
    most = {}
    def __init__(self, n): self.n = n + {}
    def read(self, request): return mdh.Extract.from_rows(self.rows()[{}:width()], kind="own", place="own")
source, step = Own({}), lambda df: df
"""
# Each case is the text of the declaring file, and of any other module.
CASES = {
    "query": ["N = 11\ndef step(df): return df.query('id < @N')"],
    "eval": ["N = 11\ndef step(df): return df.eval(f'{df.columns[0]} + @N')"],
    "pd.eval": ["N = 11\ndef step(df): return df[pd.eval('df.id < N')]"],
    "query of a module": ["import far\ndef step(df): return df.query('id < @far.N')", "N = 11"],
    "imported query": ["from far import Q\nN = 11\ndef step(df): return df.query(Q)", "Q = 'id < @N'"],
    "given query": ["N = 11\ndef keep(q, df): return df.query(q)\nstep = functools.partial(keep, 'id < @N')"],
    "own query": ["N = 11\ndef step(df): return df.query(f'{df.columns[0]} in@N')"],
    "renamed call": [SETTINGS + "\nsetup = functools.partial(configure, 11)\nagain = setup\nagain()" + READS],
    "mapped call": [SETTINGS + "\nlist(map(configure, [11]))" + READS],
    "late import": [
        "from far import step\ndef init():\n    import far\n    far.configure(11)\ninit()",
        SETTINGS + READS,
    ],
    "call": [SETTINGS + "\nconfigure(11)" + READS],
    "assigned call": [SETTINGS + "\ndef setup(): return configure(11)\ndone = setup()" + READS],
    "global": ["def init():\n    global CFG\n    CFG = {'n': 11}\ninit()" + READS],
    "argument": ["CFG = {}\ndef fill(n, into): into['n'] = n\nfill(11, into=CFG)" + READS],
    "method": ["class C(dict):\n    def put(self, n): self['n'] = n\nCFG = C()\nx = CFG.put(11)" + READS],
    "constructor": ["CFG = {}\nclass C:\n    def __init__(self, n): CFG['n'] = n\nC(11)" + READS],
    "setattr": ["class C: pass\nsetattr(C, 'n', 11)\ndef step(df): return df.head(C.n)"],
    "alias": ["CFG = {'n': {}}\na = CFG['n']\nb = a\nb['n'] = 11" + READS],
    "twin": ["CFG = a = {}\na['n'] = 11" + READS],
    "loop": ["CFG = {'n': {}}\nfor part in CFG.values():\n    part['n'] = 11" + READS],
    "local alias": ["CFG = {}\ndef init():\n    a = CFG\n    a.update(n=11)\ninit()" + READS],
    "returned alias": ["CFG = {}\ndef config(): return CFG\na = config()\na['n'] = 11" + READS],
    "call into a module": ["import far\nfar.configure(11)\nstep = far.step", SETTINGS + READS],
    "item of a module": ["from far import CFG, step\nCFG['n'] = 11", SETTINGS + READS],
    "registry of a module": [
        "from far import add, step\n@add('n')\ndef most(): return 11",
        "CFG = {}\ndef add(name):\n    def decorate(f): CFG[name] = f()\n    return decorate" + READS,
    ],
    "seed": ["random.seed(11)\ndef step(df): return df.head(random.randrange(9))"],
    "accessor": [ACCESSOR + "def step(df): return df.mine.go()"],
    "imported accessor": ["import far\ndef step(df): return df.mine.go()", "import pandas as pd" + ACCESSOR],
    "patch": [
        "import far\ndef step(df): return df.mine()",
        "import pandas as pd\npd.DataFrame.mine = lambda df: df[:11]",
    ],
    **{f"source {n}": [SOURCE.format(*(11 if n == place else 1 for place in range(6)))] for n in range(6)},
}


@pytest.fixture
def codes(monkeypatch):
    numbers = itertools.count()

    def codes(texts, old="", new=""):
        folder = Path(f"project{next(numbers)}").absolute()
        folder.mkdir()
        for name, text in zip(("near", "far"), [HEAD + texts[0] + TAIL, *texts[1:]], strict=False):
            (folder / f"{name}.py").write_text(text.replace(old, new))
        monkeypatch.syspath_prepend(folder)
        try:
            near = importlib.import_module("near")
        finally:
            for name in ("near", "far"):
                sys.modules.pop(name, None)
            pandas = sys.modules["pandas"]
            if "mine" in vars(pandas.DataFrame):
                del pandas.DataFrame.mine
                pandas.DataFrame._accessors.discard("mine")
        return near.edited.code, near.other.code

    return codes


@pytest.mark.parametrize("case", CASES)
def test_an_edit_changes_only_the_pipeline_that_it_reaches(case, codes):
    edited, other = codes(CASES[case])
    after = codes(CASES[case], "11", "12")
    assert (after[0] != edited, after[1] == other) == (True, True)
    assert codes(CASES[case], "21", "22")[0] == edited
    assert codes(CASES[case], "\ndef ", "\n\n# Why.\ndef ") == (edited, other)


def test_the_order_of_calls_counts(codes):
    texts = [SETTINGS + "\nconfigure(1)\nconfigure(2)" + READS]
    assert codes(texts)[0] != codes(texts, "(1)\nconfigure(2)", "(2)\nconfigure(1)")[0]


def test_using_what_is_imported_is_no_change(codes):
    far = "from pathlib import Path\nDATA = Path('.')\ndef step(df): return df.assign(place=DATA.name)"
    texts = ["from far import DATA, step\nDATA.with_name  # Used.", far]
    assert codes(texts) == codes(texts, "DATA.with_name", "DATA.mkdir(exist_ok=True)")


def test_pipelines_that_share_a_factory_a_log_and_a_list_stay_apart(codes):
    text = """
log, SEEN, BASE, made = logging.getLogger(), [], {"n": 1}, []
def step(df):
    '''Ask @third.'''
    log.info("ann@third.com")
    SEEN.append(BASE)
    return df
def make(n):
    log.info("making")
    def inner(df):
        SEEN.append(n)
    steps = [step]
    steps.append(inner)
    made.append(mdh.Pipeline("third", source=source, schema=None, steps=steps))
make(11)
third = dict(BASE)
third["n"] = 11
print(BASE, 11)
"""
    assert codes([text]) == codes([text], "11", "12")
