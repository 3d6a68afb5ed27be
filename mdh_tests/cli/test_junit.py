from pathlib import Path
from xml.etree import ElementTree

PROJECT = """
import mdh_assets as mdh
from mdh_tests.support import from_frame, ratings

ODD = "".join(map(chr, [*range(0x20), 0xD800, 0xDFFF, 0xFFFE, 0xFFFF]))
defs = mdh.definitions(from_frame(ratings(1), gates=[lambda df: (False, ODD), lambda df: (True, ODD)]))
"""


def test_characters_that_xml_forbids_are_escaped(cli):
    Path("definitions.py").write_text(PROJECT)
    cli("run", "--dry-run", "--junit", "out.xml", "--markdown", "out.md", status=1)
    assert ElementTree.parse("out.xml").find(".//failure").get("message").endswith(r"\ud800\udfff\ufffe\uffff")
