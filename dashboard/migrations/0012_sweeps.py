from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0011_receipts")]

    operations = [
        migrations.AddField(model_name="upload", name="has_manifest", field=models.BooleanField(db_default=True)),
        migrations.CreateModel(
            name="Sweep",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digests", models.JSONField()),
                ("began_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={"default_permissions": ()},
        ),
    ]
