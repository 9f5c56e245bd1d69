from types import SimpleNamespace


class EngineArgs(SimpleNamespace):
    def create_engine_config(self):
        model = SimpleNamespace(
            tokenizer="none",
            tokenizer_revision=None,
            trust_remote_code=False,
            get_sliding_window=lambda: None,
        )
        return SimpleNamespace(
            model_config=model,
            device_config=SimpleNamespace(device_type="cuda"),
            scheduler_config=SimpleNamespace(async_scheduling=False),
        )
