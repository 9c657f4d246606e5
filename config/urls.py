from django.contrib import admin
from django.urls import include, path
from drf_spectacular.views import SpectacularAPIView

from config import health, metrics

urlpatterns = [
    path("agent/v1/", include("jobs.agent.urls")),
    *(
        path("", include(f"{app}.urls"))
        for app in ("web", "notifications", "jobs", "billing", "pricing", "providers", "accounts")
    ),
    path("api/v1/schema/", SpectacularAPIView.as_view()),
    path("healthz", health.healthz),
    path("metrics", metrics.metrics),
    path("admin/", admin.site.urls),
]
handler400 = "config.errors.bad_request"
handler403 = "config.errors.forbidden"
handler404 = "config.errors.not_found"
handler500 = "config.errors.server_error"
