from django.urls import path
from rest_framework.routers import SimpleRouter

from notifications import api, views

router = SimpleRouter()
router.register("api/v1/notifications", api.Notifications, "api-notification")

urlpatterns = [
    *router.urls,
    path("notifications/", views.notifications, name="notifications"),
    path("notifications/<int:pk>/test/", views.send_test, name="test-notification"),
    path("notifications/<int:pk>/remove/", views.remove, name="remove-notification"),
]
