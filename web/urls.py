from django.urls import path

from web import api, charts, home, prices, services, status
from web.runs import detail, listing, log
from web.spend.views import spend
from web.submit import views as submit

urlpatterns = [
    path("", home.home, name="home"),
    path("runs/", listing.run_list, name="runs"),
    path("runs/cancel/", listing.cancel_several, name="cancel-runs"),
    path("runs/new/", submit.new_run, name="submit"),
    path("runs/new/preview/", submit.preview, name="submit-preview"),
    path("runs/new/folder/", submit.folder, name="submit-folder"),
    path("runs/<str:name>/", detail.run_detail, name="run"),
    path("runs/<str:name>/cancel/", detail.cancel, name="run-cancel"),
    path("runs/<str:name>/retry/", detail.retry, name="run-retry"),
    path("runs/<str:name>/log/", log.piece, name="run-log"),
    path("runs/<str:name>/log/download/", log.download, name="run-log-download"),
    path("runs/<str:name>/power/", detail.power, name="cluster-power"),
    path("services/", services.service_list, name="services"),
    path("services/<str:name>/down/", services.take_down, name="service-down"),
    path("plotly.js", charts.script),
    path("prices/", prices.prices, name="prices"),
    path("spend/", spend, name="spend"),
    path("status/", status.status_page, name="status"),
    path("api/v1/docs/", api.docs, name="api-docs"),
    path("api/v1/status/", api.server_status),
    path("api/v1/policies/", api.policies),
    path("api/v1/offers/<int:pk>/history/", api.offer_history),
    path("api/v1/runs/<str:name>/task/", api.run_task),
    path("api/v1/runs/<str:name>/logs/search/", api.search_log),
    path("api/v1/sandbox/demo/", api.fill_demo),
]
