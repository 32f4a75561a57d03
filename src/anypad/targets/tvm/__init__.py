"""TVM: the code that runs inside its importers, and what its stock importer gets wrong."""

BASIS = "measured on TVM 0.27 (llvm)"
