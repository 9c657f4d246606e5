import accounts.fields
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('jobs', '0001_initial'),
    ]

    operations = [
        migrations.CreateModel(
            name='CostRecord',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('status', models.CharField(choices=[('accruing', 'Accruing'), ('awaiting-bill', 'Awaiting Bill'), ('provisional', 'Provisional'), ('final', 'Final')], default='accruing', max_length=14)),
                ('currency', models.CharField(default='USD', max_length=3)),
                ('accrued', accounts.fields.MoneyField(default=0)),
                ('billed', accounts.fields.MoneyField(null=True)),
                ('gpu_seconds', models.FloatField(default=0)),
                ('attempt', models.OneToOneField(on_delete=django.db.models.deletion.PROTECT, related_name='cost', to='jobs.attempt')),
            ],
        ),
        migrations.CreateModel(
            name='DailyAccrual',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('day', models.DateField(db_index=True)),
                ('accrued', accounts.fields.MoneyField(default=0)),
                ('gpu_seconds', models.FloatField(default=0)),
                ('record', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='days', to='billing.costrecord')),
            ],
            options={
                'constraints': [models.UniqueConstraint(models.F('record'), models.F('day'), name='one_accrual_per_day')],
            },
        ),
    ]
