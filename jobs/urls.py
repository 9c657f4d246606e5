from django.urls import include, path
from rest_framework.routers import SimpleRouter

from jobs.api import clusters, files, runs, sandbox, services
from jobs.clusters import actions

router = SimpleRouter()
router.register("api/v1/runs", runs.RunViewSet, "api-run")
router.register("api/v1/services", services.ServiceViewSet, "api-service")

urlpatterns = [
    *router.urls,
    path("", include("jobs.clouds.urls")),
    path("api/v1/quotes/", runs.create_quote),
    path("api/v1/pipelines/", clusters.submit_pipeline),
    path("api/v1/clusters/", clusters.launch),
    path("api/v1/clusters/<str:name>/jobs/", clusters.commands),
    path("api/v1/clusters/<str:name>/jobs/cancel/", clusters.cancel_commands),
    path("api/v1/clusters/<str:name>/stop/", clusters.switch, {"action": actions.stop}),
    path("api/v1/clusters/<str:name>/start/", clusters.switch, {"action": actions.start}),
    path("api/v1/clusters/<str:name>/down/", clusters.switch, {"action": actions.down}),
    path("api/v1/clusters/<str:name>/autostop/", clusters.autostop),
    path("api/v1/runs/<str:name>/ssh/<int:rank>/", clusters.ssh),
    path("api/v1/uploads/", runs.create_upload),
    path("api/v1/uploads/limits/", files.upload_limits),
    path("api/v1/runs/<str:name>/results/", files.run_results),
    path("runs/<str:name>/download/", files.download, name="run-download"),
    path("api/v1/sandbox/market/", sandbox.market),
    path("api/v1/sandbox/reclaims/", sandbox.reclaim),
    path("api/v1/sandbox/faults/", sandbox.fault),
    path("api/v1/sandbox/nodes/", sandbox.nodes),
]
