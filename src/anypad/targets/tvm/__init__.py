"""TVM: the code that runs inside its importers, and what its stock importer gets wrong."""
