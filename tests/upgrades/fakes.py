from repairer.upgrades.installed import Lookup


class Environment:
    """Has the given names and nothing else."""

    def __init__(self, *names, parameters=(), package=None, notes=(), older=None):
        self.deprecations = ()
        self.earlier = None
        self._names = names
        self._parameters = parameters
        self._package = package
        self._notes = notes
        self._older = older

    def look_up(self, name):
        return Lookup(exists=name in self._names, parameters=self._parameters)

    def package(self, fault):
        return self._package

    def notes(self, fault):
        return self._notes

    def in_older_python(self, fault):
        return self._older
