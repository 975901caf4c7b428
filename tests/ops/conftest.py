from tests.support.scene_fixtures import clean_scene, model_store, scene, seeded  # noqa: F401
