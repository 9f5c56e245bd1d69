class GrammarOutput:
    pass
