from django.urls import path, re_path

from jobs.clouds import api, views
from skyfare.credentials import CLOUDS

urlpatterns = [
    path("clouds/", views.clouds, name="clouds"),
    re_path(f"^clouds/connect/(?P<cloud>{'|'.join(CLOUDS)})/$", views.connect, name="connect-cloud"),
    path("clouds/<slug:name>/check/", views.check, name="check-cloud"),
    path("api/v1/clouds/", api.accounts),
    path("api/v1/clouds/<slug:name>/checks/", api.start_check),
    path("api/v1/cloud-checks/<int:pk>/", api.read_check),
    path("api/v1/cloud-policies/<slug:cloud>/", api.policy),
]
