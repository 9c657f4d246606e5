from django.urls import path

from billing import views
from billing.api import bills, budgets, costs

urlpatterns = [
    path("api/v1/costs/", costs.costs),
    path("api/v1/runs/<str:name>/bill/", costs.run_bill),
    path("api/v1/runs/<str:name>/labels/", costs.relabel_run),
    path("api/v1/bills/", bills.bill_list),
    path("api/v1/bills/<int:pk>/", bills.bill_detail),
    path("api/v1/bills/<int:pk>/terms/<str:term>/", bills.term_lines),
    path("api/v1/bills/<int:pk>/lines/", bills.bill_lines),
    path("api/v1/bills/imports/", bills.import_list),
    path("api/v1/bills/imports/<int:pk>/", bills.import_detail),
    path("api/v1/bills/invoices/", bills.enter_invoice),
    path("api/v1/bills/exports/", bills.export_list),
    path("api/v1/bills/totals/", bills.totals),
    path("api/v1/bills/flags/", bills.flags),
    path("api/v1/sandbox/bills/", bills.issue_sandbox_bills),
    path("api/v1/budgets/", budgets.budget_list),
    path("bills/", views.bill_list, name="bills"),
    path("bills/<int:pk>/", views.bill_detail, name="bill"),
    path("bills/upload/", views.upload, name="bill-upload"),
    path("bills/invoice/", views.invoice, name="bill-invoice"),
    path("bills/imports/<int:pk>/", views.import_detail, name="bill-import"),
]
