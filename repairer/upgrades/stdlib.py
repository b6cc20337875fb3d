"""What Python 3 removed, took with it or made needless, where neither the error nor ruff tells."""

from repairer.upgrades.names import is_within

RENAMED = {
    "array.array.fromstring": "array.array.frombytes",
    "array.array.tostring": "array.array.tobytes",
    "asyncio.Task.all_tasks": "asyncio.all_tasks",
    "asyncio.Task.current_task": "asyncio.current_task",
    "base64.decodestring": "base64.decodebytes",
    "base64.encodestring": "base64.encodebytes",
    "cgi.parse_qs": "urllib.parse.parse_qs",
    "cgi.parse_qsl": "urllib.parse.parse_qsl",
    "configparser.RawConfigParser.readfp": "configparser.RawConfigParser.read_file",
    "configparser.SafeConfigParser": "configparser.ConfigParser",
    "distutils.spawn.find_executable": "shutil.which",
    "distutils.sysconfig.get_config_var": "sysconfig.get_config_var",
    "distutils.sysconfig.get_config_vars": "sysconfig.get_config_vars",
    "distutils.sysconfig.get_python_version": "sysconfig.get_python_version",
    "distutils.util.get_platform": "sysconfig.get_platform",
    "distutils.version.LooseVersion": "packaging.version.Version",
    "distutils.version.StrictVersion": "packaging.version.Version",
    "fractions.gcd": "math.gcd",
    "imp.cache_from_source": "importlib.util.cache_from_source",
    "imp.new_module": "types.ModuleType",
    "imp.reload": "importlib.reload",
    "inspect.getargspec": "inspect.getfullargspec",
    "locale.format": "locale.format_string",
    "nose.SkipTest": "unittest.SkipTest",
    "nose.plugins.skip.SkipTest": "unittest.SkipTest",
    "pkg_resources.DistributionNotFound": "importlib.metadata.PackageNotFoundError",
    "pkg_resources.EntryPoint": "importlib.metadata.EntryPoint",
    "pkg_resources.Requirement": "packaging.requirements.Requirement",
    "pkg_resources.Requirement.parse": "packaging.requirements.Requirement",
    "pkg_resources.ResolutionError": "importlib.metadata.PackageNotFoundError",
    "pkg_resources.parse_version": "packaging.version.parse",
    "pytz.UTC": "datetime.timezone.utc",
    "pytz.timezone": "zoneinfo.ZoneInfo",
    "pytz.utc": "datetime.timezone.utc",
    "re._pattern_type": "re.Pattern",
    "threading.Thread.isAlive": "threading.Thread.is_alive",
    "time.clock": "time.perf_counter",
    "typing.io": "typing",
    "typing.re": "typing",
    "unittest._TextTestResult": "unittest.TextTestResult",
    "unittest.case.TestCase.assertItemsEqual": "unittest.case.TestCase.assertCountEqual",
    "xml.etree.ElementTree.Element.getiterator": "xml.etree.ElementTree.Element.iter",
    "xml.etree.ElementTree.ElementTree.getiterator": "xml.etree.ElementTree.ElementTree.iter",
}

# These give a naive time in UTC. Their replacements need an argument, or they give local time.
NAIVE_UTC = {
    "datetime.datetime.utcnow": "datetime.datetime.now",
    "datetime.datetime.utcfromtimestamp": "datetime.datetime.fromtimestamp",
}

_NAMES_BY_REMOVAL = {
    "3.7": "re._pattern_type",
    "3.8": "time.clock cgi.escape cgi.parse_qs cgi.parse_qsl platform.linux_distribution",
    "3.9": "array.array.fromstring array.array.tostring asyncio.Task.all_tasks "
    "asyncio.Task.current_task base64.decodestring base64.encodestring fractions.gcd "
    "html.parser.HTMLParser.unescape threading.Thread.isAlive xml.etree.ElementTree.Element "
    "xml.etree.ElementTree.ElementTree",
    "3.10": "collections formatter parser symbol",
    "3.11": "asyncio.coroutine binhex inspect.formatargspec inspect.getargspec",
    "3.12": "asynchat asyncore configparser.ConfigParser.readfp configparser.SafeConfigParser "
    "distutils imp pkgutil.ImpImporter smtpd ssl.match_hostname ssl.wrap_socket unittest.case "
    "_frozen_importlib_external.FileFinder zipimport.zipimporter.find_module",
    "3.13": "aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap nis nntplib ossaudiodev "
    "pipes sndhdr spwd sunau telnetlib typing.io typing.re uu xdrlib unittest.findTestCases "
    "unittest.getTestCaseNames unittest.makeSuite",
    "3.14": "ast.Bytes ast.Ellipsis ast.NameConstant ast.Num ast.Str pkgutil.find_loader",
}


_REDISTRIBUTED = (
    "aifc asynchat asyncore chunk imghdr mailcap nntplib smtpd sndhdr sunau telnetlib uu xdrlib"
)
# The package that now provides each of these removed modules.
PACKAGE_BY_REMOVED_MODULE = {
    "audioop": "audioop-lts",
    "cgi": "legacy-cgi",
    "cgitb": "legacy-cgi",
    **{module: f"standard-{module}" for module in _REDISTRIBUTED.split()},
}


def removed_in(name: str) -> str | None:
    """Return the version of Python in which a name that is missing was removed, if it is known."""
    for version, prefixes in _NAMES_BY_REMOVAL.items():
        if any(is_within(name, prefix) for prefix in prefixes.split()):
            return version
    return None
