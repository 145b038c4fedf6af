"""The service as an ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from app import probes
from app.guards import Guards
from app.problems import DOCUMENTED_PROBLEMS, handle_errors
from app.service import Service
from app.settings import Settings

ROUTERS = (probes.router,)


def create_app(settings: Settings) -> FastAPI:
    """Migrate the database and build the application, or raise a StartupError."""
    service = Service(settings)
    service.database.migrate()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        service.database.engine.dispose()

    app = FastAPI(
        title="stepcell",
        summary="A training service for MindSpore: POST a job spec, poll its loss.",
        version=version("stepcell"),
        lifespan=lifespan,
        responses=DOCUMENTED_PROBLEMS,
        generate_unique_id_function=lambda route: route.name,
        redoc_url=None,
    )
    app.state.service = service
    for router in ROUTERS:
        app.include_router(router)
    handle_errors(app)
    app.add_middleware(Guards, settings=settings)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Location", "Retry-After", "Weights-Version", "Content-Disposition"],
        )
    return app
