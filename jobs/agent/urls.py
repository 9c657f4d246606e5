from django.urls import path

from jobs.agent import views

urlpatterns = [
    path("package", views.package),
    path("nodes", views.register),
    path("notice", views.notice),
    path("remarks", views.remark),
    path("checkpoint-slots", views.checkpoint_slots),
    path("nodes/<int:rank>/orders", views.orders),
    path("nodes/<int:rank>/checkpoint", views.checkpoint_part),
    path("nodes/<int:rank>/commands/<int:number>", views.brief),
    path("nodes/<int:rank>/commands/<int:number>/report", views.report),
    path("nodes/<int:rank>/commands/<int:number>/log", views.log),
]
