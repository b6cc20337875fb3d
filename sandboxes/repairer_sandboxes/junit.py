"""Parses the XML of a JUnit report, which untrusted tests wrote."""

from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, fromstring


class _WithoutDoctype(TreeBuilder):
    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise ValueError("a document type can declare entities, and no test runner writes one")


def parse_xml(data: bytes) -> Element | None:
    """Return the root element, or None if the XML is malformed or declares a document type."""
    try:
        return fromstring(data, XMLParser(target=_WithoutDoctype()))
    except (SyntaxError, ValueError, LookupError):
        return None
