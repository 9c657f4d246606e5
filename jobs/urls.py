from django.urls import include, path
from rest_framework.routers import SimpleRouter

from jobs.api import files, runs, sandbox

router = SimpleRouter()
router.register("api/v1/runs", runs.RunViewSet, "api-run")

urlpatterns = [
    *router.urls,
    path("", include("jobs.clouds.urls")),
    path("api/v1/quotes/", runs.create_quote),
    path("api/v1/uploads/", runs.create_upload),
    path("api/v1/uploads/limits/", files.upload_limits),
    path("api/v1/runs/<str:name>/results/", files.run_results),
    path("runs/<str:name>/download/", files.download, name="run-download"),
    path("api/v1/sandbox/market/", sandbox.market),
    path("api/v1/sandbox/reclaims/", sandbox.reclaim),
    path("api/v1/sandbox/faults/", sandbox.fault),
    path("api/v1/sandbox/nodes/", sandbox.nodes),
]
