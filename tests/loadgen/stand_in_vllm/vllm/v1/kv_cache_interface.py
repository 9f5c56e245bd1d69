class FullAttentionSpec:
    pass
