"""Puts the API and the dashboard together."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from app.api import errors, metrics
from app.api.gate import Gate
from app.api.routes import attestations, builds, comparisons, jobs, operation, trees, workers
from app.dashboard.site import add_site
from app.service.context import Service
from app.service.dispatch import Dispatcher
from app.spec.document import JobSpec


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the spec's schema, which travels inside a multipart body."""
        document = super().openapi()
        spec = JobSpec.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas = document["components"]["schemas"]
        schemas.update(spec.pop("$defs") | schemas, JobSpec=spec)
        return document


def create_app(service: Service, dispatcher: Dispatcher) -> FastAPI:
    app = _Application(
        title="shaderaudit",
        version=version("shaderaudit"),
        openapi_url="/api/v1/openapi.json",
        # These pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.state.dispatcher = dispatcher
    app.state.metrics = metrics.make_registry(service)
    app.add_middleware(Gate, service=service)
    app.add_middleware(metrics.Timing, registry=app.state.metrics)
    errors.install(app)
    app.include_router(operation.router)
    for router in (
        jobs.router,
        trees.router,
        builds.router,
        attestations.router,
        comparisons.router,
        workers.router,
    ):
        app.include_router(
            router, prefix="/api/v1", responses=errors.documented(401, 403, 422, 503)
        )
    add_site(app)
    return app
